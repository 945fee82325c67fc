#include <gmock/gmock.h>

#include <algorithm>
#include <array>
#include <sstream>

#include "tests/support/files.h"
#include "util/format.h"
#include "util/io/file.h"

namespace lapidary {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;

// Each folder includes only from itself and from those before it.
constexpr auto kLayers = std::to_array<std::string_view>(
    {"util/", "compression/", "ops/", "backprop/", "evals/", "train/", "tests/"});

// Headers of Highway, Eigen, CUDA and MPI start like this. They stay inside ops/ and tests/.
constexpr auto kKernelLibraries =
    std::to_array<std::string_view>({"hwy/", "Eigen/", "unsupported/Eigen/", "cuda", "cublas",
                                     "cub/", "cute/", "thrust/", "nccl", "mpi.h"});
constexpr std::string_view kThreadPool = "util/thread_pool.cc";

// Within its library, a folder includes only from itself and from what is listed here. A name that
// ends in "/" is a folder, and "." is the library's own, which stands for the files directly in it.
struct Folder {
  std::string_view path;
  std::string_view may_include;
};
constexpr auto kFolders = std::to_array<Folder>({
    {"util/", ""},
    {"util/io/", "."},
    {"util/hub/", ". io/"},
    {"util/tokenizer/", ". io/"},
    {"util/jinja/", ". io/"},
    {"util/chat/", ". io/ tokenizer/ jinja/"},
    {"util/records/", ". io/ chat/"},
    {"compression/", ""},
    {"ops/", ""},
    {"ops/distributed/", "."},
    {"ops/reference/", "."},
    {"ops/cpu/", "."},
    {"ops/cuda/", ". distributed/"},
    {"backprop/weights/", "config.h"},
    {"backprop/batch/", "config.h"},
    {"backprop/cache/", "config.h"},
    {"backprop/layers/", "config.h weights/ batch/ cache/"},
    {"backprop/formats/", "config.h weights/"},
    {"backprop/objectives/", "model.h layers/ batch/"},
    {"backprop/", "weights/ batch/ cache/ layers/ formats/ objectives/"},
    {"evals/", ""},
    {"evals/constraints/", ""},
    {"evals/generation/", ". constraints/"},
    {"evals/tasks/", ". generation/"},
    {"train/data/", "option_groups.h"},
    {"train/optim/", "option_groups.h"},
    {"train/step/", "optim/"},
    {"train/", "step/"},
    {"train/guides/", "option_groups.h data/ step/"},
    {"train/watch/", "step/"},
    {"train/bench/", ". step/"},
    {"train/export/", "options.h data/"},
    {"train/run/", ". data/ optim/ step/ guides/ watch/"},
    {"train/api/", ". data/ optim/ step/ guides/ watch/ bench/ export/ run/"},
    {"train/cli/", "api/"},
    {"train/python/", "api/ cli/program.h"},
});

// "util/io/" for util/io/file.h, and "util/" for util/log.h.
std::string_view FolderOf(std::string_view path) {
  const size_t first = path.find('/');
  const size_t second = path.find('/', first + 1);
  return path.substr(0, (second == std::string_view::npos ? first : second) + 1);
}

bool MayIncludeWithinLibrary(std::string_view file, std::string_view header) {
  const auto folder = std::ranges::find(kFolders, FolderOf(file), &Folder::path);
  if (folder == kFolders.end() || file == "backprop/config.h") return false;
  if (FolderOf(header) == folder->path) return true;
  const size_t library = header.find('/') + 1;
  const std::string_view place = FolderOf(header).substr(library);
  const auto is_listed = [&](std::string_view name) {
    return Format(" {} ", folder->may_include).find(Format(" {} ", name)) != std::string::npos;
  };
  return is_listed(place.empty() ? "." : place) || is_listed(header.substr(library));
}

// kLayers.size() for a path outside them all.
size_t LayerOf(std::string_view path) {
  const auto contains = [&](std::string_view layer) { return path.starts_with(layer); };
  return std::ranges::find_if(kLayers, contains) - kLayers.begin();
}

bool MayInclude(std::string_view file, std::string_view header) {
  if (header.find("..") != std::string_view::npos) return false;
  const auto is_from = [&](std::string_view library) { return header.starts_with(library); };
  if (std::ranges::any_of(kKernelLibraries, is_from)) {
    return file.starts_with("ops/") || file.starts_with("tests/") ||
           (file == kThreadPool && is_from("hwy/"));
  }
  // A back end's inner headers would bring its library along.
  const bool is_inner = is_from("ops/cpu/") || is_from("ops/cuda/") || is_from("ops/reference/") ||
                        is_from("ops/distributed/mpi/");
  if (file.starts_with("tests/")) return true;
  if (is_inner && !header.ends_with("/backend.h") && !file.starts_with("ops/")) return false;
  if (LayerOf(header) == LayerOf(file)) return MayIncludeWithinLibrary(file, header);
  return LayerOf(header) < LayerOf(file) || LayerOf(header) == kLayers.size();
}

std::vector<std::string> ForbiddenIncludes(std::string_view file, const std::string& text) {
  std::vector<std::string> forbidden;
  std::istringstream lines(text);
  for (std::string line; std::getline(lines, line);) {
    if (!line.starts_with("#include")) continue;
    const size_t start = line.find_first_of("<\"") + 1;
    const std::string header = line.substr(start, line.find_first_of(">\"", start) - start);
    if (!MayInclude(file, header)) forbidden.push_back(header);
  }
  return forbidden;
}

TEST(LayeringTest, FindsEachKindOfBreach) {
  const std::string text = R"(
#include <hwy/highway.h>
#include <vector>
#include "../train/trainer.h"
#include "backprop/config.h"
#include "ops/cpu/backend.h"
#include "ops/cpu/simd.h"
#include "util/error.h")";
  EXPECT_THAT(ForbiddenIncludes("ops/cpu/a.cc", text),
              ElementsAre("../train/trainer.h", "backprop/config.h"));
  EXPECT_THAT(ForbiddenIncludes("evals/a.cc", text),
              ElementsAre("hwy/highway.h", "../train/trainer.h", "ops/cpu/simd.h"));
}

TEST(LayeringTest, FindsArrowsThatPointBackWithinALibrary) {
  EXPECT_TRUE(MayInclude("util/chat/a.cc", "util/jinja/value.h"));
  EXPECT_FALSE(MayInclude("util/jinja/a.cc", "util/chat/chat.h"));
  EXPECT_FALSE(MayInclude("util/a.cc", "util/io/file.h"));
  EXPECT_TRUE(MayInclude("backprop/layers/a.cc", "backprop/config.h"));
  EXPECT_FALSE(MayInclude("backprop/layers/a.cc", "backprop/model.h"));
  EXPECT_FALSE(MayInclude("backprop/config.h", "backprop/presets.h"));
  EXPECT_FALSE(MayInclude("train/unlisted/a.cc", "train/unlisted/a.h"));
}

TEST(LayeringTest, TheSourcesKeepIt) {
  for (const std::string_view layer : kLayers) {
    const std::filesystem::path folder = testing::SourcePath(layer);
    int64_t sources = 0;
    for (const auto& entry : std::filesystem::recursive_directory_iterator(folder)) {
      const std::string extension = entry.path().extension();
      if (extension != ".h" && extension != ".cc" && !extension.starts_with(".cu")) continue;
      const std::string file = (layer / entry.path().lexically_relative(folder)).string();
      if (file == "tests/util/layering_test.cc") continue;  // It holds the breaches above.
      EXPECT_THAT(ForbiddenIncludes(file, ReadFile(entry.path())), IsEmpty()) << file;
      ++sources;
    }
    EXPECT_GT(sources, 0) << layer;
  }
}

}  // namespace
}  // namespace lapidary
