#include "ops/cuda/shared_library.h"

#include <dlfcn.h>

#include <utility>

#include "util/error.h"

namespace lapidary::cuda {

constexpr int kOpenFlags = RTLD_LAZY | RTLD_LOCAL;

SharedLibrary::SharedLibrary(const char* name, std::string file, const char* folder,
                             std::string package)
    : file_(std::move(file)),
      package_(std::move(package)),
      handle_(dlopen(file_.c_str(), kOpenFlags)) {
  if (handle_ != nullptr) return;
  const std::string reason = dlerror();
  handle_ = dlopen(Format("{}/{}", folder, file_).c_str(), kOpenFlags);
  Require(handle_ != nullptr,
          "{} is missing ({}): install {}, or add the folder that holds {} to LD_LIBRARY_PATH",
          name, reason, package_, file_);
}

void* SharedLibrary::Find(const char* symbol) const {
  void* address = dlsym(handle_, symbol);
  Require(address != nullptr, "{} lacks {}: install {}", file_, symbol, package_);
  return address;
}

}  // namespace lapidary::cuda
