#include "tests/support/two_ranks.h"

#include <fcntl.h>
#include <gtest/gtest.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>

#include "util/error.h"

namespace lapidary::testing {

constexpr const char* kSocketVariable = "LAPIDARY_TEST_SOCKET";

TwoRanks::TwoRanks() {
  if (const char* inherited = std::getenv(kSocketVariable)) {
    socket_ = std::stoi(inherited);
    return;
  }
  int ends[2] = {};
  Require(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0, "cannot make a pair of sockets");
  socket_ = ends[0];
  fcntl(socket_, F_SETFD, FD_CLOEXEC);

  const ::testing::TestInfo& test = *::testing::UnitTest::GetInstance()->current_test_info();
  std::string program = std::filesystem::canonical("/proc/self/exe");
  std::string filter = Format("--gtest_filter={}.{}", test.test_suite_name(), test.name());
  std::string only_failures = "--gtest_brief=1";
  char* const arguments[] = {program.data(), filter.data(), only_failures.data(), nullptr};
  setenv(kSocketVariable, std::to_string(ends[1]).c_str(), 1);
  const int error = posix_spawn(&other_, program.c_str(), nullptr, nullptr, arguments, environ);
  unsetenv(kSocketVariable);
  close(ends[1]);
  Require(error == 0, "cannot start {}", program);
}

TwoRanks::~TwoRanks() {
  close(socket_);
  if (other_ == 0) return;
  int status = -1;
  waitpid(other_, &status, 0);
  EXPECT_EQ(status, 0) << "rank 1 failed";
}

RankInfo TwoRanks::rank_info() const {
  const int rank = other_ == 0 ? 1 : 0;
  return {.rank = rank, .ranks = 2, .local_rank = rank, .local_ranks = 2};
}

void TwoRanks::AllGatherBytes(std::span<const std::byte> own, std::span<std::byte> all) {
  const int rank = rank_info().rank;
  std::ranges::copy(own, all.subspan(rank * own.size()).begin());
  std::byte* const others = all.subspan((1 - rank) * own.size()).data();
  Require(send(socket_, own.data(), own.size(), MSG_NOSIGNAL) == std::ssize(own) &&
              recv(socket_, others, own.size(), MSG_WAITALL) == std::ssize(own),
          "the test's other process has ended");
}

void TwoRanks::Refuse() { Fail("the test's ranks can only gather"); }

}  // namespace lapidary::testing
