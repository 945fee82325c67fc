#pragma once

#include <string>

namespace lapidary::cuda {

// One of NVIDIA's libraries, opened at run time. It is never closed: they have exit handlers.
class SharedLibrary {
 public:
  // Opens `file` wherever the dynamic linker finds it, or else in `folder`. Otherwise the Error
  // says that `name` is missing, and to install `package`.
  SharedLibrary(const char* name, std::string file, const char* folder, std::string package);

  void* Find(const char* symbol) const;

 private:
  std::string file_;
  std::string package_;
  void* handle_;
};

// The library's function, with the type that its header declares.
#define LAPIDARY_FIND(library, function) \
  reinterpret_cast<decltype(&(function))>((library).Find(#function))

}  // namespace lapidary::cuda
