#pragma once

#include <cstdint>
#include <filesystem>
#include <vector>

#include "train/data/data_format.h"

namespace lapidary {

// Decides which splits a data set gives, if it has any.
enum class Purpose : uint8_t {
  kTraining,
  kTrainingAndValidation,
  kValidation,  // Or else the test split.
  kTest,        // Or else the validation split.
};

struct FileSearch {
  Purpose purpose = Purpose::kTraining;
  std::filesystem::path run_folder;  // Nothing in it is read.
  std::vector<DataFile>
      taken;                  // For another use, so no folder gives them, unless it has no others.
  bool is_quiet = false;      // For a first look at files that are searched for again.
  bool knows_layouts = true;  // Otherwise splits and READMEs are files like any other.
};

// The data files that `paths` name and that their folders hold, each once, in a fixed order. Each
// sheet of a workbook is one. It says what it leaves out.
std::vector<DataFile> FindDataFiles(const std::vector<std::filesystem::path>& paths,
                                    const ReadingOptions& options, const FileSearch& search);

}  // namespace lapidary
