#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "evals/model_source.h"
#include "train/data/token_cache.h"
#include "util/text/chat_format.h"

namespace lapidary {

// What --chat-template selects: a Jinja file, "default", or else the template in `folder`, if any.
ChatFormat ChooseChatFormat(const std::optional<std::string>& choice,
                            const std::filesystem::path& folder, const Tokenizer& tokenizer);

// As much of a model's tokenizer and chat format as some data needs.
struct TextCodec {
  static TextCodec For(const Corpus& corpus, const ModelFolders& model,
                       const std::optional<std::string>& chat_template);

  TokenCache Tokenize(const Corpus& corpus, Split split, ThreadPool& pool,
                      const std::filesystem::path& folder, bool may_write = true) const;
  // The training split, in files that are removed at once and live on only as the mapping, so that
  // a kill leaves nothing.
  TokenCache TokenizeInPassing(const Corpus& corpus, ThreadPool& pool) const;

  std::optional<Tokenizer> tokenizer;
  std::optional<ChatFormat> format;
};

// The model's tokenizer and chat template, if it has them.
void CopyTextFiles(const ModelFolders& model, const std::filesystem::path& to);
void RemoveTextFiles(const std::filesystem::path& folder);

}  // namespace lapidary
