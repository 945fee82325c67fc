# The transformers and PEFT in which .ci/run has the tests load models and adapters, and what the
# tests of the Python package use. The generic build of PyTorch does without MKL, which is several
# times its size.
name: lapidary-python
channels:
  - conda-forge
dependencies:
  - python=3.12
  - pytorch-cpu=2.13=cpu_generic*
  - transformers=5.17
  - peft=0.18
  - datasets=5
  - pandas=3
  - pytest=9
  - nbclient=0.11
  - ipykernel=7
  - pip
