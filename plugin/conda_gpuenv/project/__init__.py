"""Turn a folder into a spec. Everything here only reads: no line of a README, script or Dockerfile is run."""
