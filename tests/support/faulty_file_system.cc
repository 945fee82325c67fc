#include "tests/support/faulty_file_system.h"

#include <fcntl.h>

#include <cerrno>
#include <fstream>
#include <sstream>
#include <utility>

namespace lapidary::testing {
namespace {

namespace fs = std::filesystem;

std::string ContentOf(const fs::path& path) {
  std::ostringstream content;
  content << std::ifstream(path, std::ios::binary).rdbuf();
  return std::move(content).str();
}

}  // namespace

FaultyFileSystem::FaultyFileSystem(fs::path root, Fault fault, int64_t victim)
    : root_(std::move(root)), fault_(fault), victim_(victim), top_(Scan(root_)) {}

std::shared_ptr<FaultyFileSystem::Node> FaultyFileSystem::Scan(const fs::path& path) {
  auto node = std::make_shared<Node>(Node{.is_folder = fs::is_directory(path)});
  if (node->is_folder) {
    for (const fs::path& inner : fs::directory_iterator(path))
      node->names[inner.filename()] = Scan(inner);
    node->synced_names = node->names;
  } else {
    node->synced = ContentOf(path);
  }
  return node;
}

std::shared_ptr<FaultyFileSystem::Node> FaultyFileSystem::Find(const fs::path& path) const {
  std::shared_ptr<Node> node = top_;
  for (const fs::path& name : path.lexically_relative(root_)) {
    if (name == ".") continue;
    if (!node->names.contains(name)) return nullptr;
    node = node->names.at(name);
  }
  return node;
}

void FaultyFileSystem::Link(const fs::path& path, std::shared_ptr<Node> node) const {
  const std::shared_ptr<Node> folder = Find(path.parent_path());
  if (folder == nullptr) return;
  folder->names.erase(path.filename());
  if (node != nullptr) folder->names[path.filename()] = std::move(node);
}

bool FaultyFileSystem::Fails(bool needs_room) {
  before_call();
  const int64_t call = calls_++;
  errno = fault_ == Fault::kFullDisk ? ENOSPC : EIO;
  if (fault_ == Fault::kFullDisk) return call == victim_ || (call > victim_ && needs_room);
  return fault_ == Fault::kIoError && call == victim_;
}

bool FaultyFileSystem::FailsToRead() {
  errno = EIO;
  return reads_++ == victim_ && fault_ == Fault::kReadError;
}

int64_t FaultyFileSystem::Read(int descriptor, std::span<std::byte> bytes) {
  return FailsToRead() ? -1 : FileSystem::Read(descriptor, bytes);
}

int FaultyFileSystem::Open(const fs::path& path, int flags) {
  const bool creates = (flags & O_CREAT) != 0;
  if (creates ? Fails(true) : FailsToRead()) return -1;
  const int descriptor = FileSystem::Open(path, flags);
  if (descriptor < 0) return -1;
  if (creates && Find(path) == nullptr) Link(path, std::make_shared<Node>());
  open_[descriptor] = Find(path);
  if ((flags & O_TRUNC) != 0 && open_[descriptor] != nullptr) open_[descriptor]->synced.clear();
  return descriptor;
}

int64_t FaultyFileSystem::Write(int descriptor, std::span<const std::byte> bytes) {
  const bool is_victim = calls_ == victim_;
  const bool fails = Fails(true);
  if (is_victim && fault_ == Fault::kShortWrite)
    return FileSystem::Write(descriptor, bytes.first(1));
  if (is_victim && fault_ == Fault::kFullDisk)
    return FileSystem::Write(descriptor, bytes.first(bytes.size() / 2));
  return fails ? -1 : FileSystem::Write(descriptor, bytes);
}

int FaultyFileSystem::Truncate(int descriptor, int64_t size) {
  return Fails(false) ? -1 : FileSystem::Truncate(descriptor, size);
}

int FaultyFileSystem::Sync(int descriptor) {
  if (Fails(false)) return -1;
  Node* const node = open_.at(descriptor).get();
  if (node == nullptr) return 0;
  node->synced_names = node->names;
  if (!node->is_folder) node->synced = ContentOf("/proc/self/fd/" + std::to_string(descriptor));
  return 0;
}

int FaultyFileSystem::Rename(const fs::path& from, const fs::path& to) {
  if (Fails(false) || FileSystem::Rename(from, to) != 0) return -1;
  Link(to, Find(from));
  Link(from, nullptr);
  return 0;
}

int FaultyFileSystem::Remove(const fs::path& path) {
  if (Fails(false) || FileSystem::Remove(path) != 0) return -1;
  Link(path, nullptr);
  return 0;
}

int FaultyFileSystem::MakeFolder(const fs::path& path) {
  if (Fails(true) || FileSystem::MakeFolder(path) != 0) return -1;
  Link(path, std::make_shared<Node>(Node{.is_folder = true}));
  return 0;
}

std::map<std::string, std::string> FaultyFileSystem::AfterCrash(Names names) const {
  std::map<std::string, std::string> files;
  const std::function<void(const Node&, const std::string&)> list = [&](const Node& folder,
                                                                        const std::string& prefix) {
    for (const auto& [name, node] : names == Names::kKept ? folder.names : folder.synced_names) {
      if (names == Names::kOnlyRemovalsKept && !folder.names.contains(name)) continue;
      const std::string path = prefix + name + (node->is_folder ? "/" : "");
      files[path] = node->synced;
      list(*node, path);
    }
  };
  list(*top_, "");
  return files;
}

void RestoreFolder(const fs::path& folder, const std::map<std::string, std::string>& files) {
  fs::remove_all(folder);
  fs::create_directory(folder);
  for (const auto& [path, content] : files) {
    if (path.ends_with('/')) {
      fs::create_directory(folder / path);
    } else {
      std::ofstream(folder / path, std::ios::binary) << content;
    }
  }
}

}  // namespace lapidary::testing
