#include "util/hub/hub.h"

#include <gmock/gmock.h>

#include <future>

#include "tests/support/fuzz.h"
#include "tests/support/matchers.h"
#include "tests/util/hub/fake_hub.h"
#include "util/hub/http.h"
#include "util/hub/hub_client.h"
#include "util/io/file.h"
#include "util/job.h"

namespace lapidary {
namespace {

namespace fs = std::filesystem;
using ::testing::ElementsAre;
using testing::FailsWith;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Not;
using testing::ServedReply;
using testing::ServedRequest;

class HubTest : public testing::FakeHubTest {
 protected:
  // The message that FindModel fails with.
  static std::string Failure(const std::string& name = kId, ModelFiles files = ModelFiles::kAll,
                             const std::string& revision = "") {
    try {
      FindModel(name, files, revision);
    } catch (const Error& error) {
      return error.what();
    }
    return "";
  }

  std::string OfflineFailure(ModelFiles files = ModelFiles::kAll,
                             const std::string& revision = "") {
    SetVariable("HF_HUB_OFFLINE", "True");
    std::string message = Failure(kId, files, revision);
    SetVariable("HF_HUB_OFFLINE", "");
    return message;
  }

  // As another client leaves the cache, with no notes of what does not exist.
  void FillCache(const std::vector<std::string>& names) {
    EmptyCache();
    home_.Write((Repository() / "refs/main").string(), commit_);
    for (const std::string& name : names)
      home_.Write((Snapshot() / name).string(), files_.at(name));
  }

  void TamperWithWeights(const std::function<void(ServedReply&)>& change) {
    tamper_ = [change](const ServedRequest& request, ServedReply& reply) {
      if (request.path == "/model.safetensors") change(reply);
    };
  }

  std::vector<size_t> WeightOffsets() {
    std::vector<size_t> offsets;
    for (const ServedRequest& request : storage_.TakeRequests()) {
      offsets.push_back(request.first_byte);
    }
    return offsets;
  }

  // The waits between attempts are shares of this.
  void BeImpatient() { SetVariable("HF_HUB_DOWNLOAD_TIMEOUT", "2"); }
};

TEST_F(HubTest, PathsCauseNoRequest) {
  const fs::path file = home_.Write("model/config.json", "{}");
  const ModelLocation location = FindModel(home_ / "model/../model/");
  EXPECT_EQ(location.folder, fs::canonical(file.parent_path()));
  EXPECT_EQ(location.name, location.folder);
  EXPECT_EQ(location.revision, "");
  EXPECT_THAT(Failure(file), HasSubstr("is a file"));
  for (const char* name : {"./absent", "../absent", "/absent", "~/absent", "a/b/c", "gpt2", "",
                           "absent/", "a b/c", "a--b/c", "a/b?c"}) {
    EXPECT_THAT(Failure(name), HasSubstr("cannot open the model folder")) << name;
  }
  EXPECT_THAT(Failure(kId, ModelFiles::kAll, "../main"), HasSubstr("not a valid revision"));
  EXPECT_THAT(hub_.TakeRequests(), IsEmpty());
}

TEST_F(HubTest, DownloadsWhatIsNeededIntoTheStandardLayoutOnce) {
  const auto needed = files_;
  files_["README.md"] = files_["pytorch_model.bin"] = files_["other.safetensors"] = "unused";
  const ModelLocation location = FindModel(kId);
  EXPECT_EQ(location.folder, Snapshot());
  EXPECT_EQ(location.name, kId);
  EXPECT_EQ(location.revision, commit_);
  EXPECT_EQ(CachedFiles(), needed);
  EXPECT_EQ(ReadFile(Repository() / "refs/main"), commit_);
  // What git calls the empty file.
  EXPECT_EQ(fs::read_symlink(Snapshot() / "generation_config.json"),
            "../../blobs/e69de29bb2d1d6434b8b29ae775ad8c2e48c5391");
  EXPECT_TRUE(fs::exists(Repository() / ".no_exist" / commit_ / "adapter_config.json"));
  for (const ServedRequest& request : hub_.TakeRequests()) {
    if (request.path.ends_with("/main/config.json")) continue;
    EXPECT_THAT(request.path, Not(HasSubstr("main")));
  }
  EXPECT_EQ(FindModel(kId).folder, Snapshot());
  EXPECT_EQ(FindModel(kId, ModelFiles::kAll, commit_).folder, Snapshot());
  EXPECT_THAT(hub_.TakeRequests(), IsEmpty());
}

TEST_F(HubTest, LeavesOutWeightsUntilTheyAreWanted) {
  Shard();
  FindModel(kId, ModelFiles::kWithoutWeights);
  EXPECT_THAT(storage_.TakeRequests(), IsEmpty());
  EXPECT_EQ(OfflineFailure(ModelFiles::kWithoutWeights), "");
  EXPECT_THAT(OfflineFailure(), HasSubstr("has no model.safetensors"));
  FindModel(kId);
  EXPECT_EQ(CachedFiles(), files_);

  fs::remove(fs::canonical(Snapshot() / "two.safetensors"));
  EXPECT_THAT(OfflineFailure(), HasSubstr("has no two.safetensors"));
  FindModel(kId);
  EXPECT_EQ(CachedFiles(), files_);
}

TEST_F(HubTest, DownloadsAnAdapterAtARevision) {
  files_ = {{"adapter_config.json", "{}"}, {"adapter_model.safetensors", "a and b"}};
  EXPECT_EQ(FindModel(kId, ModelFiles::kAll, "refs/pr/7").revision, commit_);
  EXPECT_EQ(CachedFiles(), files_);
  EXPECT_EQ(OfflineFailure(ModelFiles::kAll, "refs/pr/7"), "");
  EXPECT_THAT(Failure(kId, ModelFiles::kAll, "v2"), HasSubstr("no revision v2"));
}

TEST_F(HubTest, JudgesWhatAnotherClientLeft) {
  FillCache({"config.json"});
  EXPECT_THAT(OfflineFailure(ModelFiles::kWithoutWeights), HasSubstr("has no tokenizer.json"));
  FillCache({"tokenizer.json", "tokenizer_config.json"});
  EXPECT_THAT(OfflineFailure(ModelFiles::kWithoutWeights), HasSubstr("has no config.json"));

  std::vector<std::string> names = {"config.json", "model.safetensors", "tokenizer.json",
                                    "tokenizer_config.json"};
  FillCache(names);
  EXPECT_EQ(OfflineFailure(), "");  // Nothing says that there is a template.
  home_.Write((Repository() / "trees" / (commit_ + ".json")).string(),
              R"({"files": {"chat_template.jinja": {}}})");
  EXPECT_THAT(OfflineFailure(), HasSubstr("has no chat_template.jinja"));
  EXPECT_THAT(hub_.TakeRequests(), IsEmpty());

  FillCache(names);
  FindModel(kId);
  EXPECT_EQ(CachedFiles(), files_);
  hub_.TakeRequests();
  files_["tokenizer_config.json"] = R"({"chat_template": "x"})";
  FillCache(names);
  FindModel(kId);
  EXPECT_THAT(hub_.TakeRequests(), IsEmpty());
}

TEST_F(HubTest, NoInterruptedDownloadPassesForAWholeOne) {
  Shard();
  files_["special_tokens_map.json"] = "[]";
  for (const auto& file : files_) {
    const std::string& name = file.first;
    EmptyCache();
    tamper_ = [&](const ServedRequest& request, ServedReply& reply) {
      if (request.path.ends_with(commit_ + "/" + name)) reply = {.status = 400};
    };
    EXPECT_THAT(Failure(), HasSubstr("HTTP 400"));
    EXPECT_NE(OfflineFailure(ModelFiles::kAll, commit_), "") << name;
    if (name.find(".safetensors") == std::string::npos) {
      EXPECT_NE(OfflineFailure(ModelFiles::kWithoutWeights, commit_), "") << name;
    }
    tamper_ = nullptr;
    FindModel(kId);
    EXPECT_EQ(CachedFiles(), files_);
  }
}

TEST_F(HubTest, ResumesAfterDroppedConnections) {
  TamperWithWeights([](ServedReply& reply) { reply.cut_after = 2000; });
  FindModel(kId);
  EXPECT_THAT(WeightOffsets(), ElementsAre(0, 2000, 4000, 6000, 8000));
  EXPECT_EQ(CachedFiles(), files_);
}

TEST_F(HubTest, ResumesAnEarlierRunsFileIfItIsSound) {
  const std::string weights = files_["model.safetensors"];
  const auto resume = [&](const std::string& kept) {
    EmptyCache();
    home_.Write(WeightsBlob().string() + ".incomplete", kept);
    FindModel(kId);
    EXPECT_EQ(CachedFiles(), files_);
    return WeightOffsets();
  };
  EXPECT_THAT(resume(weights.substr(0, 777)), ElementsAre(777));
  EXPECT_THAT(resume(weights), IsEmpty());
  EXPECT_THAT(resume(weights + "more"), ElementsAre(0));
  EXPECT_THAT(resume("wrong"), ElementsAre(5, 0));
  TamperWithWeights([&](ServedReply& reply) { reply = {.body = weights}; });  // Ignores Range.
  EXPECT_THAT(resume(weights.substr(0, 777)), ElementsAre(777));
}

TEST_F(HubTest, GivesUpOnAServerThatGetsNoFurther) {
  BeImpatient();
  TamperWithWeights(
      [&](ServedReply& reply) { reply = {.body = files_["model.safetensors"], .cut_after = 100}; });
  EXPECT_THAT([] { FindModel(kId); }, FailsWith("connection to " + storage_.url(), "try again"));
  EXPECT_THAT(WeightOffsets(), ElementsAre(0, 100, 100, 100));
  EXPECT_EQ(fs::file_size(WeightsBlob().string() + ".incomplete"), 100);
}

TEST_F(HubTest, RefusesWrongContent) {
  TamperWithWeights([](ServedReply& reply) { reply.body[5] = 'x'; });
  EXPECT_THAT(Failure(), HasSubstr("model.safetensors does not match its checksum"));
  TamperWithWeights([](ServedReply& reply) { reply.body += 'x'; });
  EXPECT_THAT(Failure(), HasSubstr("sent more of model.safetensors"));
  TamperWithWeights([](ServedReply& reply) { reply.status = 206; });
  EXPECT_THAT(Failure(), HasSubstr("another part of model.safetensors"));
  EXPECT_FALSE(fs::exists(WeightsBlob()));
  EmptyCache();
  tamper_ = [](const ServedRequest& request, ServedReply& reply) {
    if (request.path == "/cache/config.json") reply.body[0] = '[';
  };
  EXPECT_THAT(Failure(), HasSubstr("config.json does not match its checksum"));
}

TEST_F(HubTest, TwoAtOnceDownloadEachFileOnce) {
  TamperWithWeights(
      [](ServedReply&) { std::this_thread::sleep_for(std::chrono::milliseconds(100)); });
  // Each opens the lock files for itself, so they exclude each other as processes do.
  auto other = std::async(std::launch::async, [] { return Failure(); });
  EXPECT_EQ(Failure(), "");
  EXPECT_EQ(other.get(), "");
  EXPECT_THAT(WeightOffsets(), ElementsAre(0));
  EXPECT_EQ(CachedFiles(), files_);
}

TEST_F(HubTest, AJobCanBeStoppedInADownloadOrInAWaitAndGoesOnLater) {
  std::atomic<bool> stops = false;
  const auto find = [&] {
    return Job::Run({.should_stop = [&] { return stops.load(); }}, [] { return FindModel(kId); });
  };
  TamperWithWeights([&](ServedReply&) { stops = true; });
  EXPECT_THROW(find(), Stopped);
  EXPECT_FALSE(fs::exists(WeightsBlob()));

  tamper_ = [](const ServedRequest&, ServedReply& reply) {
    reply = {.status = 429, .headers = {{"Retry-After", "299"}}};
  };
  bool waits = false;
  Callbacks callbacks;
  callbacks.on_log = [&](std::string_view line) { waits = line.ends_with("as it asks"); };
  callbacks.should_stop = [&] { return waits; };
  EXPECT_THROW(Job::Run(callbacks, [] { return FindModel(kId); }), Stopped);

  tamper_ = nullptr;
  EXPECT_EQ(Failure(), "");
  EXPECT_EQ(CachedFiles(), files_);
}

TEST_F(HubTest, TheTokenReachesOnlyTheHub) {
  SetVariable("HF_TOKEN", "hf_secret");
  FindModel(kId);
  for (const auto& request : hub_.TakeRequests()) {
    EXPECT_EQ(request.authorization, "Bearer hf_secret");
  }
  EXPECT_THAT(storage_.TakeRequests(),
              ElementsAre(::testing::Field(&ServedRequest::authorization, "")));
  for (const auto& entry : fs::recursive_directory_iterator(home_.path())) {
    if (entry.is_directory()) continue;
    EXPECT_THAT(ReadFile(entry.path()), Not(HasSubstr("secret")));
  }
  SetVariable("HF_TOKEN", "hf_secret\r\nX-Other: 1");
  EXPECT_THAT(Failure("acme/other"), ::testing::EndsWith("an access token and nothing else"));
}

TEST_F(HubTest, NoTokenIsSentIfTheUserWithholdsIt) {
  home_.Write("hf/token", "from_file");
  SetVariable("HF_TOKEN", "hf_secret");
  SetVariable("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1");
  FindModel(kId);
  EXPECT_THAT(Failure("acme/private"), HasSubstr("HF_HUB_DISABLE_IMPLICIT_TOKEN"));
  EXPECT_THAT(hub_.TakeRequests(),
              ::testing::Each(::testing::Field(&ServedRequest::authorization, "")));
}

TEST_F(HubTest, AStaleTokenDoesNotKeepAPublicModelAway) {
  SetVariable("HF_TOKEN", "hf_stale");
  tamper_ = [](const ServedRequest& request, ServedReply& reply) {
    if (!request.authorization.empty()) reply = {.status = 401};
  };
  ::testing::internal::CaptureStderr();
  EXPECT_EQ(Failure(), "");
  EXPECT_THAT(::testing::internal::GetCapturedStderr(), HasSubstr("rejects the access token"));
  EXPECT_EQ(CachedFiles(), files_);
  EXPECT_THAT(Failure("acme/private"), HasSubstr("rejects the access token"));
}

TEST_F(HubTest, WaitsAsLongAsARateLimitAsks) {
  BeImpatient();
  const auto failure_after = [&](int refusals, const std::string& header,
                                 const std::string& value) {
    EmptyCache();
    tamper_ = [=](const ServedRequest&, ServedReply& reply) mutable {
      if (refusals-- > 0) reply = {.status = 429, .headers = {{header, value}}};
    };
    return Failure();
  };
  ::testing::internal::CaptureStderr();
  EXPECT_EQ(failure_after(1, "Retry-After", "1"), "");
  EXPECT_THAT(::testing::internal::GetCapturedStderr(), HasSubstr("waiting 1 s"));
  EXPECT_EQ(failure_after(5, "RateLimit", R"("resolvers";r=0; t=0)"), "");
  EXPECT_THAT(failure_after(6, "Retry-After", "0"), HasSubstr("limiting requests"));
  EXPECT_THAT(failure_after(1, "Retry-After", "3600"), HasSubstr("try again in 3600 s"));
}

TEST_F(HubTest, NeedsNoSizeFromAMirror) {
  for (const bool get_has_size : {true, false}) {
    EmptyCache();
    tamper_ = [=](const ServedRequest& request, ServedReply& reply) {
      reply.headers.erase("X-Linked-Size");
      if (request.method == "HEAD" || !get_has_size) reply.headers["Content-Length"] = "";
    };
    EXPECT_EQ(Failure(), "");
    EXPECT_EQ(CachedFiles(), files_);
  }
}

TEST_F(HubTest, FetchesTheTemplateForTools) {
  files_["additional_chat_templates/tool_use.jinja"] = "{{ tools }}";
  FindModel(kId, ModelFiles::kAll);
  EXPECT_EQ(CachedFiles(), files_);
}

TEST_F(HubTest, ARevisionMayFollowTheId) {
  const ModelLocation location = FindModel("acme/tiny@refs/pr/7");
  EXPECT_EQ(location.name, kId);
  EXPECT_EQ(ReadFile(Repository() / "refs/refs/pr/7"), location.revision);
  EXPECT_THAT(Failure("acme/tiny@v2"), HasSubstr("no revision v2"));
  EXPECT_THAT(Failure("acme/tiny@../x"), HasSubstr("not a valid revision"));
}

TEST_F(HubTest, ExplainsRefusals) {
  BeImpatient();
  const auto failure_on = [&](int status, const std::string& header, const std::string& value) {
    tamper_ = [=](const ServedRequest&, ServedReply& reply) {
      reply = {.status = status, .headers = {{header, value}}};
    };
    std::string message = Failure();
    EXPECT_THAT(message, HasSubstr(kId));
    EXPECT_THAT(message, Not(HasSubstr("secret")));
    return message;
  };
  EXPECT_THAT([] { FindModel("acme/typo"); }, FailsWith("no such folder", "no such model"));
  EXPECT_THAT(failure_on(404, "Server", "mirror"), HasSubstr("no such model"));
  EXPECT_THAT(failure_on(401, "X-Error-Code", "GatedRepo"),
              HasSubstr("licence at " + hub_.url() + "/acme/tiny, and set HF_TOKEN"));
  SetVariable("HF_TOKEN", "hf_secret");
  EXPECT_THAT(failure_on(403, "X-Error-Code", "GatedRepo"), HasSubstr("check that HF_TOKEN"));
  EXPECT_THAT(failure_on(401, "X-Error-Message", "Invalid credentials: hf_secret"),
              HasSubstr("rejects the access token"));
  EXPECT_THAT(failure_on(403, "Server", "mirror"), HasSubstr("refuses access"));
  EXPECT_THAT(failure_on(200, "Server", "portal"), HasSubstr("check HF_ENDPOINT"));
  EXPECT_THAT(failure_on(302, "Location", "/again"), HasSubstr("redirects more than"));
  EXPECT_THAT(failure_on(302, "Location", "file://" + home_.Write("local", "").string()),
              HasSubstr("neither http nor https"));
  hub_.TakeRequests();
  EXPECT_THAT(failure_on(503, "Server", "busy"), HasSubstr("try again later"));
  EXPECT_EQ(hub_.TakeRequests().size(), 4);
  EXPECT_THAT(OfflineFailure(), HasSubstr("HF_HUB_OFFLINE"));
  hub_.Stop();
  EXPECT_THAT(Failure(), HasSubstr("cannot reach " + hub_.url()));
}

TEST_F(HubTest, NamesWeightsThatCannotBeRead) {
  files_.erase("model.safetensors");
  EXPECT_THAT(Failure(), HasSubstr("no safetensors weights"));
  files_["pytorch_model.bin"] = "pickle";
  EXPECT_THAT(Failure(), HasSubstr("only PyTorch .bin weights"));
  EmptyCache();
  files_ = {{".gitattributes", ""}, {"tiny.gguf", "GGUF"}};
  EXPECT_THAT(Failure(), HasSubstr("download a GGUF file"));
}

TEST_F(HubTest, RefusesNamesAndSizesThatTheServerMadeUp) {
  const auto failure_with = [&](const std::string& header, const std::string& value) {
    EmptyCache();
    tamper_ = [=](const ServedRequest&, ServedReply& reply) {
      if (reply.headers.contains(header)) reply.headers[header] = value;
    };
    return Failure();
  };
  EXPECT_THAT(failure_with("X-Repo-Commit", "../../out"), HasSubstr("no valid commit"));
  EXPECT_THAT(failure_with("X-Linked-Etag", "../../out"), HasSubstr("no valid commit"));
  EXPECT_THAT(failure_with("X-Linked-Size", "-1"), HasSubstr("no valid commit"));
  EXPECT_THAT(failure_with("X-Linked-Size", "9000000000000000000"), HasSubstr("free some space"));
  tamper_ = [](const ServedRequest& request, ServedReply& reply) {
    if (request.path.ends_with("/tokenizer.json")) reply.headers["Content-Length"] = "300000000";
  };
  EmptyCache();
  EXPECT_THAT(Failure(), HasSubstr("over the limit"));
  tamper_ = [](const ServedRequest& request, ServedReply& reply) {
    if (request.path.ends_with("/tokenizer.json")) reply.headers["X-Repo-Commit"].assign(40, 'b');
  };
  EXPECT_THAT(Failure(), HasSubstr("from another commit"));
  tamper_ = nullptr;
  Shard();
  files_["model.safetensors.index.json"] = R"({"weight_map": {"a": "../one.safetensors"}})";
  EXPECT_THAT(Failure(), HasSubstr("not a safetensors file beside it"));
}

TEST_F(HubTest, ReadsTheStandardVariables) {
  home_.Write("hf/token", "from_file\n");
  EXPECT_EQ(HubToken(), "from_file");
  SetVariable("HF_TOKEN_PATH", home_.Write("elsewhere", "from_path"));
  EXPECT_EQ(HubToken(), "from_path");
  SetVariable("HF_TOKEN", " from_variable\r\n");
  EXPECT_EQ(HubToken(), "from_variable");

  SetVariable("HF_HOME", "");
  EXPECT_EQ(HubCacheFolder(), home_ / ".cache/huggingface/hub");
  SetVariable("XDG_CACHE_HOME", home_ / "caches");
  EXPECT_EQ(HubCacheFolder(), home_ / "caches/huggingface/hub");
  SetVariable("HF_HOME", "~/models");
  EXPECT_EQ(HubCacheFolder(), home_ / "models/hub");
  SetVariable("HF_HOME", "$HOME/a${XDG_CACHE_HOME}/$LAPIDARY_UNSET$");
  EXPECT_EQ(HubCacheFolder(),
            (home_ / "a").string() + (home_ / "caches/$LAPIDARY_UNSET$/hub").string());
  SetVariable("HF_HUB_CACHE", home_ / "own");
  EXPECT_EQ(HubCacheFolder(), home_ / "own");

  SetVariable("HF_ENDPOINT", "ftp://hub.invalid");
  EXPECT_THAT([] { HubEndpoint(); }, FailsWith("HF_ENDPOINT"));
}

TEST(HttpTest, TellsOriginsApartAndNeverLeavesHttps) {
  EXPECT_EQ(UrlOrigin("HTTPS://user:secret@Hub.invalid:443/a?signature"), "https://hub.invalid");
  EXPECT_EQ(UrlOrigin("http://hub.invalid:443/"), "http://hub.invalid:443");
  RequireSafeRedirect("http://hub.invalid/a", "https://cdn.invalid/b");
  EXPECT_THAT([] { RequireSafeRedirect("https://hub.invalid/a", "http://hub.invalid/a"); },
              FailsWith("not encrypted"));
}

TEST_F(HubTest, LeavesAStalledConnection) {
  TamperWithWeights([](ServedReply& reply) {
    reply.cut_after = 10;
    reply.hang = true;
  });
  const HttpRequest request{.url = storage_.url() + "/model.safetensors",
                            .token = "",
                            .receive = [](const HttpResponse&, std::string_view) {},
                            .follow = {}};
  EXPECT_THAT([&] { HttpClient(0.05).Send(request); },
              ::testing::ThrowsMessage<TransientError>(HasSubstr("stopped answering")));
}

TEST(HubNamesTest, FuzzedNamesStayInsideTheirFolder) {
  testing::Fuzz({.samples = {"acme/tiny-1.5", "refs/pr/7", "one.safetensors"},
                 .words = {"/", "..", "/../", "./", "//", "\\", "%2F", "?"}},
                [](const std::string& name) {
                  Require(IsHubRevision(name), "refused");
                  const fs::path path = fs::path("/cache") / name;
                  EXPECT_EQ(path.lexically_normal().string(), "/cache/" + name);
                  EXPECT_EQ(name.find_first_of(std::string("%?#\\ \n\0", 7)), std::string::npos);
                });
}

}  // namespace
}  // namespace lapidary
