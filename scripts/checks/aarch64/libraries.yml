# The libraries for linux-aarch64. Only their binaries are used: the headers are environment.yml's.
name: lapidary-aarch64-libraries
channels:
  - conda-forge
dependencies:
  - libhwy>=1.3  # Its binary only asks the CPU what it supports.
  - libutf8proc=2
