#include "train/data/token_cache.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <cstring>
#include <optional>
#include <tuple>

#include "util/error.h"
#include "util/hash.h"
#include "util/io/file_checksum.h"
#include "util/log.h"

namespace lapidary {
namespace {

std::optional<TokenSummary> ReadSummary(const MappedFile& file) {
  if (file.bytes().size() < sizeof(TokenSummary)) return std::nullopt;
  TokenSummary summary;
  std::memcpy(&summary, file.bytes().last(sizeof(summary)).data(), sizeof(summary));
  return summary;
}

template <typename Element>
std::span<const Element> Elements(const MappedFile& file) {
  return {reinterpret_cast<const Element*>(file.bytes().data()),
          (file.bytes().size() - sizeof(TokenSummary)) / sizeof(Element)};
}

// It watches the file rather than its name, since a mapping outlives that.
std::function<bool()> WatchForChange(const std::filesystem::path& path) {
  const auto stamp = [file = std::make_shared<Descriptor>(path, O_RDONLY)] {
    struct stat status{};
    fstat(file->get(), &status);
    return std::tuple(status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec);
  };
  return [stamp, first = stamp()] { return stamp() != first; };
}

}  // namespace

TokenCache::TokenCache(const Corpus& corpus, Split split, const Tokenizer* tokenizer,
                       const ChatFormat* chat_format, ThreadPool& pool,
                       const std::filesystem::path& folder, bool may_write)
    : TokenCache(corpus, split) {
  Open(corpus, tokenizer, chat_format, pool, folder, may_write);
  if (const int64_t id = std::max<int64_t>(summary_.max_text_id, bos_id_); id > max_id_) {
    max_id_ = static_cast<int32_t>(id);
    max_id_origin_ =
        Format("{}, as tokenized,", corpus.file(summary_.max_text_id_file).path.string());
  }
  if (summary_.control_strings > 0) {
    Log("control strings such as <eos> that stay plain text in the {}data: {}; --parse-special "
        "makes them control tokens",
        split == Split::kTrain ? "" : "validation ", summary_.control_strings);
  }
}

TokenCache::TokenCache(const Corpus& corpus, Split split)
    : split_(split),
      has_pairs_(corpus.replies() == Replies::kPaired),
      max_id_(corpus.max_id()),
      max_id_origin_(corpus.max_id_origin()) {}

void TokenCache::Open(const Corpus& corpus, const Tokenizer* tokenizer,
                      const ChatFormat* chat_format, ThreadPool& pool,
                      const std::filesystem::path& folder, bool may_write) {
  Hasher key;
  key.Add(kTokenFilesVersion).Add(corpus.fingerprint()).Add(static_cast<uint64_t>(split_));
  key.Add(corpus.skips_bad() ? 1 : 0);
  if (corpus.has_text()) {
    Require(tokenizer != nullptr, "the data holds text, but there is no tokenizer to encode it");
    Require(tokenizer->eos_id() >= 0,
            "the tokenizer lacks an EOS token; set eos_token in its tokenizer_config.json");
    bos_id_ = tokenizer->bos_id();
    key.Add(tokenizer->fingerprint()).Add(corpus.parse_special() ? 1 : 0);
  }
  if (corpus.has_chats()) {
    Require(chat_format != nullptr, "the data holds chats, but there is no chat template for them");
    key.Add(chat_format->fingerprint()).Add(corpus.score_prompts() ? 1 : 0);
  }

  const std::string name = split_ == Split::kTrain ? "train" : "validation";
  const TokenFilePaths paths{.words = folder / (name + ".tokens"),
                             .index = folder / (name + ".index")};
  CreateFolder(folder);
  if (!Map(paths, key.digest(), /*verifies=*/may_write)) {
    Require(may_write, "{} lacks the tokens that rank 0 wrote there", folder.string());
    DocumentDigests held_out;
    if (split_ == Split::kTrain && !corpus.has_copies_in_validation() &&
        corpus.text_bytes(Split::kValidation) + corpus.id_count(Split::kValidation) > 0) {
      TokenCache validation(corpus, Split::kValidation);
      validation.Open(corpus, tokenizer, chat_format, pool, folder, may_write);
      held_out = validation.RecordDigests();
    }
    WriteTokenFiles(corpus, split_, tokenizer, chat_format, pool, paths, key.digest(), held_out);
    Require(Map(paths, key.digest(), /*verifies=*/false), "another process is writing to {}",
            folder.string());
  }
}

DocumentDigests TokenCache::RecordDigests() const {
  DocumentDigests digests;
  for (int64_t index = 0; index < documents(); ++index) {
    const Document record = document(index);
    if (record.kind != DocumentKind::kRunningText) digests.insert(DigestOf(record.ids));
  }
  return digests;
}

bool TokenCache::Map(const TokenFilePaths& paths, uint64_t key, bool verifies) {
  if (!std::filesystem::exists(paths.words) || !std::filesystem::exists(paths.index)) return false;
  const auto checksum_of = [&](const std::filesystem::path& path) {
    return verifies ? ChecksumOfFile(path, sizeof(TokenSummary)) : 0;
  };
  const std::optional<uint64_t> words_checksum = checksum_of(paths.words);
  const std::optional<uint64_t> index_checksum = checksum_of(paths.index);
  if (!words_checksum || !index_checksum) return false;
  auto words = std::make_unique<MappedFile>(paths.words);
  auto index = std::make_unique<MappedFile>(paths.index);
  const std::optional<TokenSummary> summary = ReadSummary(*words);
  if (!summary || summary->key != key || summary != ReadSummary(*index) ||
      std::ssize(Elements<int32_t>(*words)) != summary->words ||
      std::ssize(Elements<DocumentEntry>(*index)) != summary->documents) {
    return false;
  }
  if (verifies &&
      (words_checksum != summary->words_checksum || index_checksum != summary->index_checksum)) {
    Log("the tokens in {} are damaged, so they are made again", paths.words.parent_path().string());
    return false;
  }
  changes_ = {WatchForChange(paths.words), WatchForChange(paths.index)};
  summary_ = *summary;
  words_ = std::move(words);
  index_ = std::move(index);
  return true;
}

Document TokenCache::document(int64_t index) const {
  const DocumentEntry& entry = Elements<DocumentEntry>(*index_)[index];
  const auto kind = static_cast<DocumentKind>(entry.kind);
  const int64_t label_offset = HasLabels(kind) ? entry.tokens : 0;
  Require(entry.first_word >= 0 && entry.tokens >= 0 &&
              entry.first_word + label_offset + entry.tokens <= summary_.words,
          "the token cache is damaged; delete its .tokens and .index files");
  const std::span<const int32_t> words = Elements<int32_t>(*words_).subspan(entry.first_word);
  if (kind == DocumentKind::kClassified || kind == DocumentKind::kPrompt) {
    return {.kind = kind,
            .ids = words.first(entry.tokens),
            .labels = words.subspan(entry.tokens + 1, words[entry.tokens]),
            .positions = entry.tokens};
  }
  return {.kind = kind,
          .ids = words.first(entry.tokens),
          .labels = words.subspan(label_offset, IsText(kind) ? 0 : entry.tokens),
          .positions = std::max<int64_t>(entry.tokens - (IsText(kind) && bos_id_ >= 0 ? 0 : 1), 0)};
}

int64_t TokenCache::longest_record() const {
  int64_t longest = 0;
  for (int64_t index = 0; index < documents(); ++index) {
    const Document record = document(index);
    if (record.kind != DocumentKind::kRunningText) longest = std::max(longest, record.positions);
  }
  return longest;
}

void TokenCache::Release() const { words_->Release(words_->bytes()); }

bool TokenCache::has_changed() const {
  return std::ranges::any_of(changes_, [](const auto& has_changed) { return has_changed(); });
}

void TokenCache::RequireIdsBelow(int64_t vocab_size, std::string_view owner) const {
  Require(max_id_ < vocab_size,
          "{0} holds the token id {1}, but the {3}'s vocabulary has only {2} entries; use the "
          "tokenizer that belongs to the {3}",
          max_id_origin_, max_id_, vocab_size, owner);
}

int64_t DefaultSeqLen(const TokenCache& cache, int64_t model_max_positions) {
  constexpr int64_t kRunningText = 1024;
  constexpr int64_t kLongestText = 2048;  // A longer one is divided, and none of it is lost.
  constexpr int64_t kLongestIds = 8192;   // Whoever made the ids has chosen their length.
  int64_t seq_len = 1;
  for (int64_t index = 0; index < cache.documents(); ++index) {
    const Document document = cache.document(index);
    int64_t cap = IsIds(document.kind) ? kLongestIds : kLongestText;
    if (HasPrompt(document.kind)) cap = model_max_positions;
    seq_len = std::max(seq_len, document.kind == DocumentKind::kRunningText
                                    ? kRunningText
                                    : std::min(document.positions, cap));
  }
  return std::min(seq_len, model_max_positions);
}

int64_t SeqLenForChats(const TokenCache& cache) {
  constexpr int64_t kLongestChat = 32768;  // What the presets are made for.
  int64_t longest = 0;
  for (int64_t index = 0; index < cache.documents(); ++index) {
    const Document document = cache.document(index);
    if (document.kind == DocumentKind::kChat) longest = std::max(longest, document.positions);
  }
  return std::min(longest, kLongestChat);
}

}  // namespace lapidary
