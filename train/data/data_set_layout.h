#pragma once

#include <cstdint>
#include <filesystem>
#include <set>
#include <span>
#include <string>
#include <vector>

// What the names in a published data set mean.
namespace lapidary {

enum class NamedSplit : uint8_t { kNone, kTrain, kValidation, kTest };

// A file, a folder or a sheet, among those beside it.
struct Sibling {
  std::string name;  // Empty for one that cannot be a split, such as a folder of source code.
  bool holds_records = false;
};

// All are kNone unless one is for training and another is not.
std::vector<NamedSplit> SplitsOf(std::span<const Sibling> siblings);

bool IsSourceCode(const std::filesystem::path& file);
// A README, a licence and the like.
bool DescribesData(const std::filesystem::path& file);
// A README with the hub's metadata at its top.
bool IsDataSetCard(const std::filesystem::path& file);
// The configurations that such a card declares.
std::set<std::string> ConfigurationsIn(const std::filesystem::path& card);
// What `datasets` or a spreadsheet program keeps beside the data for its own use.
bool IsBookkeeping(const std::filesystem::path& file);

}  // namespace lapidary
