#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>

#include "util/io/file_system.h"

namespace lapidary::testing {

enum class Fault : uint8_t {
  kNone,
  kFullDisk,    // The call writes half, or fails, and from then on all fail that need room.
  kIoError,     // That call alone fails.
  kShortWrite,  // That call writes one byte.
  kReadError,   // That one fails of the calls that change nothing, which are counted apart.
};

// What a power cut does to the names that were changed since their folder was synced. Content that
// was not synced is always lost.
enum class Names : uint8_t { kLost, kKept, kOnlyRemovalsKept };

// While it lives, it makes the changes to real files under `root`, keeps account of which have been
// synced, and can fail one. It does not really sync, so it is quick.
class FaultyFileSystem : public FileSystem {
 public:
  explicit FaultyFileSystem(std::filesystem::path root, Fault fault = Fault::kNone,
                            int64_t victim = 0);

  int Open(const std::filesystem::path& path, int flags) override;
  int64_t Read(int descriptor, std::span<std::byte> bytes) override;
  int64_t Write(int descriptor, std::span<const std::byte> bytes) override;
  int Truncate(int descriptor, int64_t size) override;
  int Sync(int descriptor) override;
  int Rename(const std::filesystem::path& from, const std::filesystem::path& to) override;
  int Remove(const std::filesystem::path& path) override;
  int MakeFolder(const std::filesystem::path& path) override;

  // Those that change something.
  int64_t calls() const { return calls_; }
  // Those that read, or open a file to read it.
  int64_t reads() const { return reads_; }
  // What a power cut would leave now: each file's content by its relative path. A folder's ends in
  // /.
  std::map<std::string, std::string> AfterCrash(Names names) const;

  std::function<void()> before_call = [] {};

 private:
  struct Node {
    bool is_folder = false;
    std::string synced;
    std::map<std::string, std::shared_ptr<Node>> names;
    std::map<std::string, std::shared_ptr<Node>> synced_names;
  };

  static std::shared_ptr<Node> Scan(const std::filesystem::path& path);
  std::shared_ptr<Node> Find(const std::filesystem::path& path) const;  // Null if there is none.
  void Link(const std::filesystem::path& path, std::shared_ptr<Node> node) const;
  // Counts a call, and sets errno if it is to fail.
  bool Fails(bool needs_room);
  bool FailsToRead();

  std::filesystem::path root_;
  Fault fault_;
  int64_t victim_;
  int64_t calls_ = 0;
  int64_t reads_ = 0;
  std::shared_ptr<Node> top_;
  std::map<int, std::shared_ptr<Node>> open_;
  Replacement replacement_{*this};
};

// Makes the folder hold just these.
void RestoreFolder(const std::filesystem::path& folder,
                   const std::map<std::string, std::string>& files);

}  // namespace lapidary::testing
