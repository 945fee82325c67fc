#include "evals/tasks/prediction_file.h"

#include <algorithm>
#include <array>

#include "util/error.h"
#include "util/records/row_writer.h"

namespace lapidary {
namespace {

constexpr std::array kFirstColumns = {"index", "prompt", "answer", "prediction", "correct"};

bool HoldsPredictions(std::string_view text, std::optional<char> separator) {
  if (text.empty()) return true;
  if (separator) {
    std::string header;
    for (const char* column : kFirstColumns) header += Format("{}{}", column, *separator);
    header.pop_back();
    return text.starts_with(header);
  }
  const Json first = Json::parse(text.substr(0, text.find('\n')), nullptr, false);
  return first.contains("prediction") && first.contains("correct") && first.contains("index");
}

}  // namespace

void CheckPredictionFile(const std::filesystem::path& path) {
  const std::optional<char> separator = RowWriter::SeparatorFor(path);
  Require(!std::filesystem::exists(path) || HoldsPredictions(MappedFile(path).text(), separator),
          "--predictions {} exists, and holds something else: name another file", path.string());
  const AtomicFile trial(path);
}

void WritePredictions(const std::filesystem::path& path, const Answers& answers,
                      const Answers* baseline) {
  std::vector<std::string> columns(kFirstColumns.begin(), kFirstColumns.end());
  if (baseline != nullptr)
    columns.insert(columns.end(), {"baseline_prediction", "baseline_correct"});
  for (const Json& prediction : answers.predictions) {
    for (const auto& field : prediction.items()) {
      if (std::ranges::count(columns, field.key()) == 0) columns.push_back(field.key());
    }
  }
  RowWriter writer(path, columns);
  for (size_t index = 0; index < answers.predictions.size(); ++index) {
    Json prediction = answers.predictions[index];
    if (baseline != nullptr) {
      prediction["baseline_prediction"] = baseline->predictions[index].at("prediction");
      prediction["baseline_correct"] = baseline->predictions[index].at("correct");
    }
    OrderedJson row;
    for (const std::string& column : columns) {
      if (prediction.contains(column)) row[column] = prediction[column];
    }
    writer.Write(row);
  }
  writer.Commit();
}

}  // namespace lapidary
