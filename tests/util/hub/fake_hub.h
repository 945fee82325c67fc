#pragma once

#include <gtest/gtest.h>

#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>

#include "tests/support/files.h"
#include "tests/util/hub/loopback_server.h"

namespace lapidary::testing {

// A hub with the one repository acme/tiny, whose weights lie on a second server, and an
// environment that leads to nothing else: no other host, cache or token.
class FakeHubTest : public ::testing::Test {
 protected:
  static constexpr const char* kId = "acme/tiny";

  FakeHubTest();
  ~FakeHubTest() override;

  void SetVariable(const std::string& name, const std::string& value);  // Empty unsets it.

  static std::string Digest(const std::string& name, const std::string& content);
  std::filesystem::path Repository() const { return home_ / "hf/hub/models--acme--tiny"; }
  std::filesystem::path Snapshot() const { return Repository() / "snapshots" / commit_; }
  std::filesystem::path WeightsBlob() const;
  void EmptyCache() const { std::filesystem::remove_all(home_ / "hf"); }
  std::map<std::string, std::string> CachedFiles() const;
  void Shard();  // Splits the weights in two.

  TemporaryFolder home_;
  std::string commit_ = std::string(40, 'a');
  std::map<std::string, std::string> files_;
  // Changes the replies of both servers.
  std::function<void(const ServedRequest&, ServedReply&)> tamper_;
  LoopbackServer storage_;
  LoopbackServer hub_;

 private:
  ServedReply AnswerAsHub(const ServedRequest& request) const;
  ServedReply Content(const ServedRequest& request) const;
  ServedReply Tampered(const ServedRequest& request, ServedReply reply) const;

  std::map<std::string, std::optional<std::string>> saved_variables_;
};

}  // namespace lapidary::testing
