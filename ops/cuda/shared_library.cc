#include "ops/cuda/shared_library.h"

#include <dlfcn.h>
#include <link.h>

#include <cstdlib>
#include <sstream>
#include <utility>

#include "util/error.h"
#include "util/log.h"

namespace lapidary::cuda {

constexpr int kOpenFlags = RTLD_LAZY | RTLD_LOCAL;

SharedLibrary::SharedLibrary(const char* name, std::string file, const char* folder,
                             std::string package)
    : name_(name), file_(std::move(file)), package_(std::move(package)) {
  const char* const chosen = std::getenv("LD_LIBRARY_PATH");
  std::istringstream folders(Format("{}:{}", chosen != nullptr ? chosen : "", folder));
  for (std::string each; handle_ == nullptr && std::getline(folders, each, ':');) {
    if (!each.empty()) handle_ = dlopen(Format("{}/{}", each, file_).c_str(), kOpenFlags);
  }
  if (handle_ == nullptr) handle_ = dlopen(file_.c_str(), kOpenFlags);
  if (handle_ != nullptr) return;
  Fail("{} is missing ({}): install {}, or add the folder that holds {} to LD_LIBRARY_PATH", name,
       std::string(dlerror()), package_, file_);
}

std::string SharedLibrary::path() const {
  const link_map* map = nullptr;
  return dlinfo(handle_, RTLD_DI_LINKMAP, static_cast<void*>(&map)) == 0 ? map->l_name : file_;
}

void SharedLibrary::Announce(int64_t version) const {
  Log("library  {} {}.{}.{}, from {}", name_, version / 10000, version / 100 % 100, version % 100,
      path());
}

void* SharedLibrary::Find(const char* symbol) const {
  void* address = dlsym(handle_, symbol);
  Require(address != nullptr, "{} lacks {}: install {}", file_, symbol, package_);
  return address;
}

}  // namespace lapidary::cuda
