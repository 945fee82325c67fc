#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "evals/model_source.h"
#include "train/data/chat_template_choice.h"
#include "train/data/token_cache.h"
#include "util/text/chat_format.h"

namespace lapidary {

// As much of a model's tokenizer and chat format as some data needs.
struct TextCodec {
  static TextCodec For(const Corpus& corpus, const ModelFolders& model,
                       const ChatTemplateChoice& chat_template);

  TokenCache Tokenize(const Corpus& corpus, Split split, ThreadPool& pool,
                      const std::filesystem::path& folder, bool may_write = true) const;
  // The training split, in files that are removed at once and live on only as the mapping, so that
  // a kill leaves nothing.
  TokenCache TokenizeInPassing(const Corpus& corpus, ThreadPool& pool) const;

  std::optional<Tokenizer> tokenizer;
  std::optional<ChatFormat> format;
  // The model's own, where the data needs none. It serves to notice text that is a rendered chat.
  std::optional<ChatFormat> unused_format;
};

// The model's tokenizer and chat template, if it has them.
void CopyTextFiles(const ModelFolders& model, const std::filesystem::path& to);
void RemoveTextFiles(const std::filesystem::path& folder);

}  // namespace lapidary
