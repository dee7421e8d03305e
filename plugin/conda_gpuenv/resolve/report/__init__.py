"""What is said of a plan, or of the lack of one."""
