#include "util/tokenizer/tokenizer_files.h"

#include "util/error.h"
#include "util/io/file.h"

namespace lapidary {
namespace {

// In the order of kTokenizerFileNames.
constexpr std::array kFileContents = {
    &TokenizerFiles::tokenizer_model, &TokenizerFiles::added_tokens_json,
    &TokenizerFiles::special_tokens_map_json, &TokenizerFiles::tokenizer_config_json,
    &TokenizerFiles::tokenizer_json};
static_assert(kFileContents.size() == kTokenizerFileNames.size());

}  // namespace

TokenizerFiles ReadTokenizerFiles(const std::filesystem::path& folder) {
  std::error_code ignored;
  Require(std::filesystem::exists(folder / "tokenizer.json", ignored),
          "text needs a tokenizer, but {} is not a folder that holds a tokenizer.json",
          folder.string());
  TokenizerFiles files;
  for (size_t file = 0; file < kFileContents.size(); ++file) {
    const std::filesystem::path path = folder / kTokenizerFileNames[file];
    if (std::filesystem::exists(path)) files.*kFileContents[file] = ReadFile(path);
  }
  return files;
}

void WriteTokenizerFiles(const TokenizerFiles& files, const std::filesystem::path& folder) {
  CreateFolder(folder);
  for (size_t file = 0; file < kFileContents.size(); ++file) {
    const std::string& content = files.*kFileContents[file];
    const std::filesystem::path path = folder / kTokenizerFileNames[file];
    content.empty() ? Remove(path) : WriteFileAtomically(path, content);
  }
}

}  // namespace lapidary
