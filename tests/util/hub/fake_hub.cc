#include "tests/util/hub/fake_hub.h"

#include <openssl/evp.h>

#include <array>
#include <cstdlib>

#include "util/format.h"
#include "util/io/file.h"

namespace lapidary::testing {
namespace {

std::string FileName(const ServedRequest& request) {
  const size_t folder = request.path.find("additional_chat_templates/");
  return request.path.substr(std::min(folder, request.path.rfind('/') + 1));
}

ServedReply Refusal(int status, const std::string& code) {
  return {.status = status, .headers = {{"X-Error-Code", code}}};
}

}  // namespace

FakeHubTest::FakeHubTest()
    : files_{{"config.json", R"({"model_type": "llama"})"}, {"generation_config.json", ""},
             {"chat_template.jinja", "{{ messages }}"},     {"tokenizer_config.json", "{}"},
             {"tokenizer.json", R"({"model": {}})"},        {"model.safetensors", ""}},
      storage_([this](const auto& request) { return Tampered(request, Content(request)); }),
      hub_([this](const auto& request) { return Tampered(request, AnswerAsHub(request)); }) {
  for (int i = 0; i < 2000; ++i) files_["model.safetensors"] += Format("{:04},", i);
  for (const char* name :
       {"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "XDG_CACHE_HOME", "HF_HUB_OFFLINE",
        "TRANSFORMERS_OFFLINE", "HF_TOKEN", "HUGGING_FACE_HUB_TOKEN", "HF_TOKEN_PATH",
        "HF_HUB_DISABLE_IMPLICIT_TOKEN"}) {
    SetVariable(name, "");
  }
  SetVariable("HOME", home_.path());
  SetVariable("HF_HOME", home_ / "hf");
  SetVariable("HF_ENDPOINT", hub_.url() + "/");
  SetVariable("HF_HUB_DOWNLOAD_TIMEOUT", "30");
  SetVariable("no_proxy", "*");
}

FakeHubTest::~FakeHubTest() {
  for (const auto& [name, value] : saved_variables_) SetVariable(name, value.value_or(""));
}

void FakeHubTest::SetVariable(const std::string& name, const std::string& value) {
  const char* const old = std::getenv(name.c_str());
  saved_variables_.emplace(name, old == nullptr ? std::nullopt : std::optional<std::string>(old));
  if (value.empty()) {
    unsetenv(name.c_str());
  } else {
    setenv(name.c_str(), value.c_str(), 1);
  }
}

std::string FakeHubTest::Digest(const std::string& name, const std::string& content) {
  const bool large = name.ends_with(".safetensors");
  const std::string input = large ? content : Format("blob {}", content.size()) + '\0' + content;
  std::array<unsigned char, EVP_MAX_MD_SIZE> digest{};
  unsigned length = 0;
  EVP_Digest(input.data(), input.size(), digest.data(), &length, large ? EVP_sha256() : EVP_sha1(),
             nullptr);
  std::string text;
  for (unsigned i = 0; i < length; ++i) text += Format("{:02x}", digest[i]);
  return text;
}

std::filesystem::path FakeHubTest::WeightsBlob() const {
  return Repository() / "blobs" / Digest(".safetensors", files_.at("model.safetensors"));
}

std::map<std::string, std::string> FakeHubTest::CachedFiles() const {
  std::map<std::string, std::string> files;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(Snapshot())) {
    if (entry.is_directory()) continue;
    files[entry.path().lexically_relative(Snapshot())] = ReadFile(entry.path());
  }
  return files;
}

void FakeHubTest::Shard() {
  files_.erase("model.safetensors");
  files_["one.safetensors"] = "the first shard";
  files_["two.safetensors"] = "the second shard";
  files_["model.safetensors.index.json"] =
      R"({"weight_map": {"a": "one.safetensors", "b": "two.safetensors", "c": "one.safetensors"}})";
}

ServedReply FakeHubTest::AnswerAsHub(const ServedRequest& request) const {
  const std::string name = FileName(request);
  const std::string folder = request.path.substr(0, request.path.size() - name.size());
  const std::string prefix = "/acme/tiny/resolve/";
  if (folder == "/cache/") return Content(request);
  if (!folder.starts_with(prefix)) return Refusal(401, "RepoNotFound");
  const std::string revision = folder.substr(prefix.size(), folder.size() - prefix.size() - 1);
  if (revision != "main" && revision != "refs%2Fpr%2F7" && revision != commit_) {
    return Refusal(404, "RevisionNotFound");
  }
  if (!files_.contains(name)) return Refusal(404, "EntryNotFound");
  const std::string& content = files_.at(name);
  ServedReply reply{.status = 307,
                    .headers = {{"X-Repo-Commit", commit_}, {"Location", "/cache/" + name}},
                    .body = "moved"};
  if (name.ends_with(".safetensors")) {
    reply.headers["Location"] = storage_.url() + "/" + name;
    reply.headers["X-Linked-Etag"] = '"' + Digest(name, content) + '"';
    reply.headers["X-Linked-Size"] = std::to_string(content.size());
  }
  return reply;
}

ServedReply FakeHubTest::Content(const ServedRequest& request) const {
  const std::string& content = files_.at(FileName(request));
  ServedReply reply{.headers = {{"ETag", "W/\"" + Digest(FileName(request), content) + '"'}},
                    .body = content.substr(request.first_byte)};
  if (request.first_byte > 0) {
    reply.status = 206;
    reply.headers["Content-Range"] =
        Format("bytes {}-{}/{}", request.first_byte, content.size() - 1, content.size());
  }
  return reply;
}

ServedReply FakeHubTest::Tampered(const ServedRequest& request, ServedReply reply) const {
  if (tamper_) tamper_(request, reply);
  return reply;
}

}  // namespace lapidary::testing
