"""Runs one framework's self-test. It runs on the environment's Python, 3.6 or later.

A self-test has a function for each step, which takes plain lists and gives the flat result and the name of
the device that holds it. Each answer is written at once, so that a crash shows which step it came in.
"""

import json
import runpy
import sys


def main(selftest: str, steps: str, answers: str) -> None:
    with open(answers, "w", buffering=1) as file:
        functions = runpy.run_path(selftest)
        file.write("null\n")  # the import worked
        for name, arguments in json.loads(steps):
            values, device = functions[name](*arguments)
            file.write(json.dumps([[float(value) for value in values], str(device)]) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
