#include "util/system.h"

#include <sched.h>
#include <sys/resource.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <optional>
#include <string>
#include <vector>

#include "util/hash.h"
#include "util/integer.h"

namespace lapidary {
namespace {

// The number after `key` in a file of whitespace-separated words.
std::optional<int64_t> NumberAfter(const std::filesystem::path& path, std::string_view key) {
  std::ifstream file(path);
  int64_t number = 0;
  for (std::string word; file >> word;) {
    if (word == key && file >> number) return number;
  }
  return std::nullopt;
}

// This process's version 2 control group and its ancestors, each of which can set a limit.
std::vector<std::filesystem::path> ControlGroups() {
  std::vector<std::filesystem::path> groups = {"/sys/fs/cgroup"};
  std::ifstream file("/proc/self/cgroup");
  for (std::string line; std::getline(file, line);) {
    if (!line.starts_with("0::/")) continue;
    for (const auto& part : std::filesystem::path(line.substr(4))) {
      groups.push_back(groups.back() / part);
    }
  }
  return groups;
}

}  // namespace

int AvailableCpus() {
  cpu_set_t allowed;
  int64_t cpus = sched_getaffinity(0, sizeof(allowed), &allowed) == 0
                     ? CPU_COUNT(&allowed)
                     : sysconf(_SC_NPROCESSORS_ONLN);
  for (const auto& group : ControlGroups()) {
    int64_t quota = 0;  // The file says "max" where there is none.
    int64_t period = 0;
    if (std::ifstream(group / "cpu.max") >> quota >> period) {
      cpus = std::min(cpus, DivideRoundingUp(quota, period));
    }
  }
  return static_cast<int>(std::max<int64_t>(cpus, 1));
}

uint64_t CpuSetFingerprint() {
  cpu_set_t allowed{};
  sched_getaffinity(0, sizeof(allowed), &allowed);
  utsname host{};
  uname(&host);
  return Hasher().Add(host.nodename).Add(std::as_bytes(std::span(&allowed, 1))).digest();
}

int64_t AvailableHostMemory() {
  const int64_t installed = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  int64_t bytes = NumberAfter("/proc/meminfo", "MemAvailable:").value_or(installed / 1024) * 1024;
  for (const auto& group : ControlGroups()) {
    int64_t limit = 0;
    if (std::ifstream(group / "memory.max") >> limit) {
      // Cached files count against the limit too, but give way.
      bytes = std::min(bytes, limit - NumberAfter(group / "memory.stat", "anon").value_or(0));
    }
  }
  return bytes;
}

int64_t PeakHostMemory() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_maxrss * 1024;
}

}  // namespace lapidary
