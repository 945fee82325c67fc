#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "util/io/json.h"

namespace lapidary {

// A tokenizer.json with its two long lists kept flat. As a tree, Gemma's takes a second to build.
struct TokenizerFile {
  struct Entry {
    std::string spelling;
    uint64_t id;
  };
  // Its left part starts in `merge_text` where the merge before it ends.
  struct Merge {
    size_t middle;
    size_t end;
  };

  Json tree;  // With model.vocab and model.merges empty.
  std::vector<Entry> vocab;
  std::vector<Merge> merges;
  std::string merge_text;
};

// `source` names the file in messages.
TokenizerFile ParseTokenizerFile(std::string_view text, std::string_view source);

}  // namespace lapidary
