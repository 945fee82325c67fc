#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "train/data/token_cache.h"
#include "util/text/chat_format.h"

namespace lapidary {

// As much of a model's tokenizer and chat format as some data needs.
struct TextCodec {
  // `chat_template` is a Jinja file, "default", or unset for the template in `folder`.
  static TextCodec For(const Corpus& corpus, const std::filesystem::path& folder,
                       const std::optional<std::string>& chat_template = std::nullopt);

  TokenCache Tokenize(const Corpus& corpus, Split split, ThreadPool& pool,
                      const std::filesystem::path& folder) const;
  // The training split, in files that are removed at once and live on only as the mapping, so that
  // a kill leaves nothing.
  TokenCache TokenizeInPassing(const Corpus& corpus, ThreadPool& pool) const;

  std::optional<Tokenizer> tokenizer;
  std::optional<ChatFormat> format;
};

// Those of a model's tokenizer and chat template that are there, unread.
void CopyTextFiles(const std::filesystem::path& from, const std::filesystem::path& to);
void RemoveTextFiles(const std::filesystem::path& folder);

}  // namespace lapidary
