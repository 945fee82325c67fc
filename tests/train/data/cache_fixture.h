#pragma once

#include <gtest/gtest.h>

#include <optional>
#include <string>
#include <string_view>

#include "tests/support/files.h"
#include "train/data/token_cache.h"
#include "util/format.h"
#include "util/tokenizer/tokenizer_training.h"

namespace lapidary::testing {

class CacheFixture : public ::testing::Test {
 protected:
  // Writes one more file, and caches all files so far as the training split.
  TokenCache Cache(std::string_view name, std::string_view content, DataOptions options = {}) {
    folder.Write(Format("data/{}", name), content);
    options.paths = {folder / "data"};
    options.val_fraction = 0;
    const Corpus corpus(options);
    std::optional<ChatFormat> format;
    if (corpus.has_chats()) {
      format = ChatFormat::FromFile(folder.Write("chat.jinja", chat_template), tokenizer);
    }
    return {corpus,
            Split::kTrain,
            corpus.has_text() ? &tokenizer : nullptr,
            format ? &*format : nullptr,
            pool,
            folder / "cache"};
  }

  // BOS, the prompt, <start_of_turn>, the reply, <end_of_turn>.
  std::string chat_template =
      "{{ bos_token }}{% for message in messages %}{% if message.role == 'user' %}"
      "{{ message.content }}<start_of_turn>{% elif message.role == 'assistant' %}"
      "{{ message.content }}<end_of_turn>{% else %}{{ raise_exception('no such role') }}"
      "{% endif %}{% endfor %}";
  TemporaryFolder folder;
  ThreadPool pool{2};
  Tokenizer tokenizer = TrainTokenizer({"the cat sat on the mat, aaaa"}, 300);
};

}  // namespace lapidary::testing
