#include "train/api/results.h"

#include "train/run/run_comparison.h"

namespace lapidary {
namespace {

template <typename Value>
void PutIfSet(Json& json, const char* key, const std::optional<Value>& value) {
  if (value) json[key] = *value;
}

void PutIfSet(Json& json, const std::string& key, const std::optional<ShareCorrect>& share) {
  if (!share) return;
  json[key] = share->value;
  json[key + "_stderr"] = share->standard_error ? Json(*share->standard_error) : Json();
}

void PutIfAny(Json& json, const char* key, const std::vector<AnsweredQuestion>& questions) {
  for (const AnsweredQuestion& question : questions) {
    Json item = {
        {"prompt", question.prompt}, {"answer", question.answer}, {"reply", question.reply}};
    PutIfSet(item, "index", question.index);
    PutIfSet(item, "confidence", question.confidence);
    PutIfSet(item, "baseline_reply", question.baseline_reply);
    json[key].push_back(item);
  }
}

void PutTask(Json& json, const TaskFigures& task) {
  for (const auto& [key, share] : task.shares) json[key] = share;
  for (const auto& [name, precision, recall, f1, support] : task.classes) {
    json["classes"][name] = {
        {"precision", precision}, {"recall", recall}, {"f1", f1}, {"support", support}};
  }
  if (!task.classes.empty()) json["confusions"] = Json::array();
  for (const auto& [expected, predicted, count] : task.confusions)
    json["confusions"].push_back(
        {{"answer", expected}, {"prediction", predicted}, {"count", count}});
  for (const auto& [name, field] : task.fields)
    json["fields"][name] = {{"accuracy", field.value()}, {"count", field.count}};
  PutIfAny(json, "worst", task.worst);
}

Json FiguresAsJson(const Figures& figures) {
  Json json = Json::object();
  PutIfSet(json, "tokens", figures.tokens);
  PutIfSet(json, "loss", figures.loss);
  PutIfSet(json, "perplexity", figures.perplexity);
  PutIfSet(json, "bits_per_byte", figures.bits_per_byte);
  PutIfSet(json, "judged", figures.judged);
  PutIfSet(json, std::string("likelihood_accuracy"), figures.likelihood_accuracy);
  PutIfSet(json, std::string("reward_accuracy"), figures.reward_accuracy);
  PutIfSet(json, "reward_margin", figures.reward_margin);
  PutIfSet(json, "mean_absolute_error", figures.mean_absolute_error);
  PutIfSet(json, "root_mean_squared_error", figures.root_mean_squared_error);
  PutIfSet(json, "r_squared", figures.r_squared);
  PutIfSet(json, "questions", figures.questions);
  PutIfSet(json, std::string("accuracy"), figures.accuracy);
  PutIfSet(json, std::string("accuracy_norm"), figures.accuracy_norm);
  if (figures.task) PutTask(json, *figures.task);
  return json;
}

template <typename Item>
Json ArrayOf(const std::vector<Item>& items) {
  Json array = Json::array();
  for (const Item& item : items) array.push_back(ToJson(item));
  return array;
}

}  // namespace

Json ToJson(const TrainResult& result) {
  Json json = {{"out", result.out.string()}, {"steps", result.steps}};
  if (result.finished) {
    json["model_step"] = result.model_step;
  } else {
    json["finished"] = false;
  }
  PutIfSet(json, "val_loss", result.val_loss);
  PutIfSet(json, "val_bits_per_byte", result.val_bits_per_byte);
  PutIfSet(json, "task_accuracy", result.task_accuracy);
  PutIfSet(json, "val_loss_before", result.val_loss_before);
  PutIfSet(json, "task_accuracy_before", result.task_accuracy_before);
  for (const auto& [name, value] : result.val_figures) json["val_" + name] = value;
  for (const auto& [name, value] : result.val_figures_before)
    json["val_" + name + "_before"] = value;
  if (result.task) json.update(result.task->ForRun());
  if (result.task_before) {
    for (const auto& [key, share] : result.task_before->shares)
      json["task_" + key + "_before"] = share;
  }
  return json;
}

Json ToJson(const EvaluateResult& result) {
  Json json = FiguresAsJson(result);
  if (result.baseline) json["baseline"] = FiguresAsJson(*result.baseline);
  PutIfAny(json, "replies", result.replies);
  return json;
}

Json ToJson(const GeneratedText& generated) {
  Json json = {
      {"text", generated.text}, {"token_ids", generated.token_ids}, {"stopped", generated.stopped}};
  PutIfSet(json, "index", generated.index);
  return json;
}

Json ToJson(const GenerateResult& result) {
  const bool is_single = result.texts.size() == 1 && !result.texts[0].index;
  return is_single ? ToJson(result.texts[0]) : ArrayOf(result.texts);
}

Json ToJson(const InspectedExample& example) {
  Json json = {{"input_ids", example.input_ids}, {"labels", example.labels}};
  PutIfSet(json, "text", example.text);
  PutIfSet(json, "chosen", example.is_chosen);
  return json;
}

Json ToJson(const InspectResult& result) { return ArrayOf(result.shown); }

Json ToJson(const PredictResult& result) {
  return {{"out", result.out.string()}, {"rows", result.rows}};
}

Json ToJson(const TrimResult& result) {
  return {{"out", result.out.string()},
          {"vocab_size_before", result.vocab_size_before},
          {"vocab_size", result.vocab_size},
          {"parameters_before", result.parameters_before},
          {"parameters", result.parameters}};
}

Json ToJson(const ExportResult& result) {
  Json json = {{"out", result.out.string()}};
  PutIfSet(json, "modelfile", result.modelfile);
  if (result.exported) {
    json["tokens"] = result.tokens;
    json["kl_divergence"] = result.exported->kl_divergence;
    json["top_token_agreement"] = result.exported->top_token_agreement;
    json["warnings"] = result.warnings;
  }
  if (result.base) {
    json["base_kl_divergence"] = result.base->kl_divergence;
    json["base_top_token_agreement"] = result.base->top_token_agreement;
  }
  return json;
}

Json ToJson(const CompareResult& result) { return result.runs; }

std::vector<std::vector<std::string>> ToTable(const CompareResult& result) {
  return TabulateRuns(result.runs);
}

Json ToJson(const GradCheckResult& result) {
  Json checks = Json::array();
  for (const auto& [arch, check, tolerance, errors] : result.checks) {
    Json tensors = Json::object();
    for (const auto& [name, error] : errors) tensors[name] = error;
    checks.push_back(
        {{"arch", arch}, {"check", check}, {"tolerance", tolerance}, {"errors", tensors}});
  }
  return {{"passed", result.passed}, {"checks", checks}};
}

Json ToJson(const BenchResult& result) {
  Json json = {{"tokens_per_second", result.tokens_per_second},
               {"peak_memory_bytes", result.peak_memory_bytes},
               {"fraction_of_peak", result.fraction_of_peak},
               {"peak_flops", result.peak_flops},
               {"device", result.device},
               {"ranks", result.ranks},
               {"dtype", Name(result.dtype)}};
  for (const auto& [name, calls, seconds, floor] : result.ops) {
    json["ops"].push_back(
        {{"name", name}, {"calls", calls}, {"seconds", seconds}, {"floor_seconds", floor}});
  }
  return json;
}

}  // namespace lapidary
