#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

namespace lapidary {

enum class ModelFiles : uint8_t { kAll, kWithoutWeights };

struct ModelLocation {
  std::filesystem::path folder;
  std::string name;      // The hub id, or the absolute path.
  std::string revision;  // The commit; empty for a folder.
};

// `name` is a folder, or the id of a model or adapter on the Hugging Face hub, as in owner/name.
// An id is looked up in the standard cache, and what is missing there is downloaded into it.
// `revision` is a branch, tag or commit, by default main; a folder has none. It may also follow
// the id, as in owner/name@v1.
ModelLocation FindModel(const std::string& name, ModelFiles files = ModelFiles::kAll,
                        const std::string& revision = "");

}  // namespace lapidary
