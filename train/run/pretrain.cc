#include "train/run/pretrain.h"

#include <algorithm>

#include "backprop/presets.h"
#include "evals/generation/chat_session.h"
#include "evals/run_facts.h"
#include "train/data/data_files.h"
#include "train/run/model_export.h"
#include "train/run/model_spec.h"
#include "train/run/unseen_tokens.h"
#include "util/hash.h"
#include "util/log.h"

namespace lapidary {
namespace {

void WarnOfUnusedWeights(const std::string& arch) {
  const std::filesystem::path folder = arch;
  if (FindPreset(arch) || !std::filesystem::is_directory(folder)) return;
  const auto is_trained = [](const std::filesystem::path& file) {
    return file.extension() == ".safetensors" || file.filename() == kRunRecordFile;
  };
  if (std::ranges::none_of(std::filesystem::directory_iterator(folder), is_trained)) return;
  Log("--arch takes only the shape of {0}, and training starts from random weights; to go on from "
      "its weights, use: lapidary finetune --model {0}",
      arch);
}

Json DescribeRequest(const PretrainOptions& options,
                     const std::optional<Tokenizer>& given_tokenizer) {
  Json request = Json::object();
  if (const auto& choice = options.chat_template.source) {
    request["--chat-template"] =
        *choice == "default" ? Json(*choice)
                             : Json{{"fingerprint", Hasher().Add(ReadFile(*choice)).digest()}};
  }
  if (const Json arguments(options.chat_template.ParseArguments()); !arguments.empty()) {
    request["--chat-template-kwargs"] = arguments.dump();
  }
  if (options.vocab_size) request["--vocab-size"] = *options.vocab_size;
  if (given_tokenizer) request["--tokenizer"] = {{"fingerprint", given_tokenizer->fingerprint()}};
  if (options.arch) {
    request["--arch"] = FindPreset(*options.arch)
                            ? Json(*options.arch)
                            : ReadJsonFile(std::filesystem::path(*options.arch) / "config.json");
  }
  return request;
}

// Whoever does not write the folder reads the template that was saved there.
TextCodec MakeCodec(const PretrainOptions& options, const Corpus& corpus,
                    const std::optional<Tokenizer>& tokenizer, bool writes) {
  TextCodec codec;
  codec.tokenizer = tokenizer;
  if (!tokenizer) return codec;
  if (corpus.has_chats() || options.chat_template.is_given()) {
    codec.format = writes ? ChooseChatFormat(options.chat_template, options.tokenizer.value_or(""),
                                             *tokenizer, corpus)
                          : ChatFormat::Load(options.out, *tokenizer);
  } else if (options.tokenizer) {
    codec.unused_format = LoadChatFormatIfUsable(*options.tokenizer, *tokenizer);
  }
  return codec;
}

}  // namespace

RunResult Pretrain(Backend& backend, ThreadPool& pool, const PretrainOptions& options,
                   const Communicators& communicators) {
  // Whatever can be refused is refused before the folder is touched.
  if (options.arch) {
    WarnOfUnusedWeights(*options.arch);
    LoadArchitecture(*options.arch);
  }
  std::optional<Tokenizer> given_tokenizer;
  if (options.tokenizer) given_tokenizer = Tokenizer::Load(*options.tokenizer);
  const Corpus corpus = options.ReadCorpus(communicators.hosts, /*pretraining=*/true);
  TrainingRun run(backend, pool, options, corpus, DescribeRequest(options, given_tokenizer),
                  communicators);
  const std::optional<RunRecord>& resumed = run.resumed();

  constexpr int64_t kBytesPerId = 4;
  const SizeDefaults size_defaults = ChooseSizeDefaults(
      corpus.text_bytes(Split::kTrain) + kBytesPerId * corpus.id_count(Split::kTrain));
  const bool writes = !resumed && communicators.hosts.rank_info().is_main();
  ModelSpec spec;
  Json files = resumed ? resumed->files : Json();
  const auto& [config, tokenizer] = spec;
  run.Prepare([&] {
    spec = writes ? ChooseModelSpec(options, corpus, size_defaults, given_tokenizer)
                  : ReadModelSpec(options.out);
    if (resumed) RequireUnchanged(spec, options.out, files);
    const TextCodec codec = MakeCodec(options, corpus, tokenizer, writes);
    if (codec.format) spec.config = StoppingAfterReplies(config, *codec.format);
    run.CheckDevice(config, {}, config.max_positions);

    run.folder().Claim();
    if (writes) files = WriteModelSpec(spec, options.out);
    if (writes && codec.format) codec.format->Save(options.out);
    run.Tokenize(codec);

    // Only now is it known how long the chats are.
    const int64_t whole_chats =
        std::max(SeqLenForChats(run.train_tokens()), SeqLenForChats(run.validation_tokens()));
    if (writes && !options.hyperparameters.seq_len && whole_chats > config.max_positions) {
      spec.config.max_positions = whole_chats;
      files = WriteModelSpec(spec, options.out);
      codec.format.value().Save(options.out);
    }
  });
  UnseenTokens unseen;
  communicators.hosts.RunWithHeartbeat(
      [&] { unseen = FindUnseenTokens(run.train_tokens(), tokenizer); });
  if (tokenizer && !resumed) files[kUnseenAddedIdsKey] = unseen.added_ids;
  // A run that began without meeting unseen tokens goes on without, and bars them instead.
  const bool meets_unseen = files.contains(kUnseenAddedIdsKey);
  return run.Train(
      config, {}, config.max_positions, files,
      {.choose_hyperparameters =
           [&](const Epoch& epoch) {
             return ChooseHyperparameters(options.hyperparameters, size_defaults, config, epoch);
           },
       .start =
           [&](Learner& learner) {
             if (!resumed) learner.Initialize(options.hyperparameters.seed, pool);
           },
       .save =
           [&](const Learner& learner, std::span<const Parameter> masters, bool is_current) {
             const bool saved =
                 ExportModel(learner, masters, options.save_dtype, options.out, is_current);
             if (!meets_unseen) BarFromGeneration(unseen.text_ids, options.out);
             return saved;
           },
       .mixed_in_ids = meets_unseen ? unseen.text_ids : std::vector<int32_t>()});
}

}  // namespace lapidary
