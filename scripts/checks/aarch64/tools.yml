# The cross compiler and the emulator, which run on x86-64.
name: lapidary-aarch64
channels:
  - conda-forge
dependencies:
  - gxx_linux-aarch64=14
  - qemu-execve-aarch64
