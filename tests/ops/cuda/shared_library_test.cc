#include "ops/cuda/shared_library.h"

#include <dlfcn.h>
#include <gmock/gmock.h>

#include <cstdlib>
#include <filesystem>

#include "tests/support/files.h"

namespace lapidary::testing {
namespace {

// Any small library that the system has can stand for one of NVIDIA's.
TEST(CudaSharedLibraryTest, TheUsersFolderComesBeforeTheBuildsAndThatBeforeTheSystems) {
  constexpr const char* kFile = "libanl.so.1";
  const TemporaryFolder folder;
  const std::filesystem::path built = folder.path() / "built";
  const std::filesystem::path chosen = folder.path() / "chosen";
  const auto open = [&] { return cuda::SharedLibrary("Stub", kFile, built.c_str(), "it"); };
  const std::filesystem::path of_system = open().path();
  ASSERT_TRUE(std::filesystem::exists(of_system));
  for (const std::filesystem::path& place : {built, chosen}) {
    std::filesystem::create_directory(place);
    std::filesystem::copy_file(of_system, place / kFile);
  }
  EXPECT_EQ(open().path(), built / kFile);

  const char* const variable = std::getenv("LD_LIBRARY_PATH");
  const std::string before = variable != nullptr ? variable : "";
  setenv("LD_LIBRARY_PATH", (":/nowhere:" + chosen.string()).c_str(), /*replace=*/1);
  const cuda::SharedLibrary library = open();
  setenv("LD_LIBRARY_PATH", before.c_str(), /*replace=*/1);
  ::testing::internal::CaptureStderr();
  library.Announce(130102);
  EXPECT_THAT(::testing::internal::GetCapturedStderr(),
              ::testing::HasSubstr("Stub 13.1.2, from " + (chosen / kFile).string()));
}

}  // namespace
}  // namespace lapidary::testing
