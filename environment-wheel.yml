# The Python with which scripts/wheel builds, which is the oldest that the wheel serves.
name: lapidary-wheel
channels:
  - conda-forge
dependencies:
  - python=3.12
  - pip
