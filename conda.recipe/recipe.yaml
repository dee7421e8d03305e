# Build with: rattler-build build --recipe conda.recipe --channel conda-forge
package:
  name: conda-gpuenv
  version: "0.2.0"

source:
  path: ..

build:
  noarch: python
  script: python -m pip install --no-deps --no-build-isolation .

requirements:
  host:
    - python >=3.10
    - hatchling
    - pip
  run:
    - python >=3.10
    - conda >=25.7
    - conda-libmamba-solver >=25.4
    - libmambapy >=2
    - charset-normalizer >=3.3
    - conda-package-streaming >=0.9
    - filelock >=3.30
    - nvidia-ml-py >=12
    - packaging >=24
    - pefile >=2023.2.7
    - pip >=23
    - platformdirs >=3.10
    - pydantic >=2.7
    - pyelftools >=0.30
    - python-isal >=1.6
    - requests >=2.28
    - rich >=13.7
    - ruamel.yaml >=0.17
    - tomli >=2
    - tomli-w >=1
    - tomlkit >=0.13
    - truststore >=0.8
    - uv <0.15,>=0.9

tests:
  - script:
      - python -m conda gpuenv recipe show paddle

about:
  summary: A conda plugin that builds GPU environments that run, or says why not
  license: BSD-3-Clause
  license_file: LICENSE
