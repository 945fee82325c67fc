#pragma once

#include <cstdint>
#include <string>

namespace lapidary::cuda {

// One of NVIDIA's libraries, opened at run time. It is never closed: they have exit handlers.
class SharedLibrary {
 public:
  // Opens `file` from LD_LIBRARY_PATH, or else from `folder`, which is that of the build's toolkit,
  // or else wherever the dynamic linker finds it. The system's copy comes last, as it may be for
  // another CUDA. Otherwise the Error says that `name` is missing, and to install `package`.
  SharedLibrary(const char* name, std::string file, const char* folder, std::string package);

  void* Find(const char* symbol) const;
  std::string path() const;
  // Logs the path with a version of 10,000 major + 100 minor + patch.
  void Announce(int64_t version) const;

 private:
  const char* name_;
  std::string file_;
  std::string package_;
  void* handle_ = nullptr;
};

// The library's function, with the type that its header declares.
#define LAPIDARY_FIND(library, function) \
  reinterpret_cast<decltype(&(function))>((library).Find(#function))

}  // namespace lapidary::cuda
