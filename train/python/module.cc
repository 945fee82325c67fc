// lapidary._core: the jobs of lapidary.h for Python. Results cross as the JSON that the program
// prints, so both give the same values. A job runs without the GIL, which each callback takes.

#include <nanobind/nanobind.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <atomic>
#include <chrono>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "lapidary.h"
#include "train/api/commands.h"
#include "train/cli/program.h"

namespace lapidary {
namespace {

namespace nb = nanobind;

// A path or a model's text may not be UTF-8.
nb::object TextOf(std::string_view text) {
  // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): the size is given.
  return nb::steal(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "backslashreplace"));
}

std::string BytesOf(nb::handle object) {
  const auto bytes = nb::cast<nb::bytes>(object);
  return {bytes.c_str(), bytes.size()};
}

std::vector<std::string> ListOfBytes(nb::handle items) {
  std::vector<std::string> list;
  for (const nb::handle item : items) list.push_back(BytesOf(item));
  return list;
}

template <typename AnyJson>
std::string Dump(const AnyJson& json) {
  return json.dump(-1, ' ', false, AnyJson::error_handler_t::replace);
}

// Empty for None. It does not own the function, so it may be copied without the GIL.
std::function<void(std::string_view)> SinkOf(nb::handle function) {
  if (function.is_none()) return {};
  return [function](std::string_view text) {
    const nb::gil_scoped_acquire gil;
    function(TextOf(text));
  };
}

// Once Python is exiting, the jobs that daemon threads still run must end.
std::atomic<bool> is_exiting = false;

// Runs Python's signal handlers, whose exception, such as KeyboardInterrupt, then stops the job.
// Seldom, because another thread may keep the GIL for milliseconds.
std::function<bool()> PollingSignals() {
  using Clock = std::chrono::steady_clock;
  return [next = Clock::time_point()]() mutable {
    if (is_exiting || Clock::now() < next) return is_exiting.load();
    const nb::gil_scoped_acquire gil;
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
    next = Clock::now() + std::chrono::milliseconds(100);
    return false;
  };
}

// Here and below, `request` is a lapidary._request.Request, which outlives the job.
Callbacks CallbacksOf(nb::handle request) {
  Callbacks callbacks = {.on_log = SinkOf(request.attr("on_log")),
                         .on_text = SinkOf(request.attr("on_text")),
                         .should_stop = PollingSignals(),
                         .on_progress = SinkOf(request.attr("on_progress"))};
  if (const auto sink = SinkOf(request.attr("on_step")))
    callbacks.on_step = [sink](const Json& metrics) { sink(Dump(metrics)); };
  for (const auto& [name, path] : nb::cast<nb::dict>(request.attr("held_records")))
    callbacks.held_records[nb::cast<std::string>(name)] = nb::cast<std::string>(path);
  return callbacks;
}

Reward RewardOf(nb::handle name, nb::handle function) {
  const auto score = [function](const nlohmann::ordered_json& record,
                                std::span<const std::string> replies) {
    const nb::gil_scoped_acquire gil;
    return nb::cast<std::vector<double>>(
        function(Dump(record), std::vector(replies.begin(), replies.end())));
  };
  return {.name = nb::cast<std::string>(name), .score = score};
}

OptionValue ValueOf(nb::handle value, const Option& option) {
  if (nb::isinstance<nb::bool_>(value)) {
    const bool truth = nb::cast<bool>(value);
    if (std::ranges::count(option.choices, "on") > 0) return truth ? "on" : "off";
    return truth;
  }
  if (int64_t whole = 0; nb::isinstance<nb::int_>(value) && nb::try_cast(value, whole))
    return whole;
  if (nb::isinstance<nb::list>(value)) return ListOfBytes(value);
  if (nb::isinstance<nb::bytes>(value)) return BytesOf(value);
  return nb::cast<double>(value);
}

struct Loaded {
  std::shared_ptr<TextModel> model;
};

template <typename Options>
Options OptionsOf(nb::handle request) {
  Job naming_keywords({});
  const Job::Scope scope(&naming_keywords);
  Options options;
  const OptionTable table = OptionTable::Of(options);
  for (const auto& [keyword, value] : nb::cast<nb::dict>(request.attr("options"))) {
    const auto key = nb::cast<std::string>(keyword);
    const Option* const option = table.Find(key);
    if (option == nullptr) {
      const std::optional<std::string> suggestion = table.Suggest(key);
      Fail<UsageError>("`{}` is not an option of this function{}", key,
                       suggestion ? ": " + *suggestion : "");
    }
    option->Set(ValueOf(value, *option));
  }
  if constexpr (std::is_base_of_v<PromptingOptions, Options>) {
    if (const nb::object loaded = request.attr("loaded"); !loaded.is_none())
      options.loaded = nb::cast<const Loaded&>(loaded).model;
  }
  if constexpr (std::is_same_v<Options, PredictOptions>) {
    if (const auto sink = SinkOf(request.attr("on_row")))
      options.on_row = [sink](const nlohmann::ordered_json& row) { sink(Dump(row)); };
  }
  if constexpr (std::is_same_v<Options, FinetuneOptions>) {
    for (const auto& [name, function] : nb::cast<nb::dict>(request.attr("rewards")))
      options.objective.reward_functions.push_back(RewardOf(name, function));
  }
  return options;
}

// Returns job(options, callbacks).
template <typename Options, typename Work>
auto Run(nb::handle request, const Work& job) {
  auto options = OptionsOf<Options>(request);
  const Callbacks callbacks = CallbacksOf(request);
  const nb::gil_scoped_release released;
  return job(std::move(options), callbacks);
}

// The function's last parameter, if it is a sink, is left empty.
template <typename Result, typename Options, typename... Sinks>
void Bind(nb::module_& module, const char* name,
          Result (*job)(Options, const Callbacks&, const Sinks&...)) {
  module.def(name, [job](nb::handle request) {
    return Run<Options>(request, [&](Options options, const Callbacks& callbacks) {
      return Dump(ToJson(job(std::move(options), callbacks, Sinks()...)));
    });
  });
}

struct Conversation {
  explicit Conversation(nb::object its_request)
      : request(std::move(its_request)),
        session(Run<ChatOptions>(request, [](ChatOptions options, const Callbacks& callbacks) {
          return ChatSession(std::move(options), callbacks);
        })) {}

  nb::object request;
  ChatSession session;
};

template <typename Options>
Json Describe(std::string_view summary, Options options) {
  constexpr auto kKinds = std::to_array({"flag", "integer", "real", "text", "list"});
  const auto as_json = []<typename Value>(const Value& value) {
    if constexpr (std::is_same_v<Value, std::monostate>) {
      return Json();
    } else {
      return Json(value);
    }
  };
  if constexpr (std::is_same_v<Options, PredictOptions>) options.on_row = [](const auto&) {};
  Json described = {{"summary", summary}};
  const OptionTable table = OptionTable::Of(options);
  for (const Option* option : table.Listed()) {
    described["options"].push_back({{"key", option->key},
                                    {"kind", kKinds[static_cast<size_t>(option->kind)]},
                                    {"takes", option->takes},
                                    {"choices", option->choices},
                                    {"default", std::visit(as_json, option->default_value)},
                                    {"is_required", option->is_required},
                                    {"is_positional", option->is_positional},
                                    {"description", option->Description()}});
  }
  return described;
}

// Each command's summary and options, from which the package's functions are written.
std::string DescribeCommands() {
  return Job::Run({}, [] {
    Json all;
    all["load"] = Describe("Keep a model in memory, for chat, generate and predict", LoadOptions());
    ForEachCommand([&](const Command& command, auto options) {
      all[command.name] = Describe(command.summary, std::move(options));
    });
    return all.dump();
  });
}

// As in the program, whatever else goes wrong is a failure with a message. nanobind has already
// passed on the exceptions that came from Python.
void Translate(const std::exception_ptr& thrown, void* /*payload*/) {
  const auto raise = [](const char* kind, const std::exception& error) {
    PyErr_SetObject(nb::module_::import_("lapidary._errors").attr(kind).ptr(),
                    TextOf(error.what()).ptr());
  };
  try {
    std::rethrow_exception(thrown);
  } catch (const UsageError& error) {
    raise("UsageError", error);
  } catch (const std::exception& error) {
    raise("Error", error);
  }
}

void Define(nb::module_& module) {
  nb::set_leak_warnings(false);  // A script may end with a model still loaded.
  nb::register_exception_translator(Translate);
  module.attr("version") = Version();
  module.def("describe_commands", DescribeCommands);
  module.def("is_main_process", IsMainProcess);
  module.def("stop_all_jobs", [] { is_exiting = true; });
  module.def("run_program",
             [](nb::handle arguments) { return RunProgram(ListOfBytes(arguments)); });

  Bind(module, "train", Train);
  Bind(module, "finetune", Finetune);
  Bind(module, "eval", Evaluate);
  Bind(module, "generate", Generate);
  Bind(module, "predict", Predict);
  Bind(module, "inspect", Inspect);
  Bind(module, "export", Export);
  Bind(module, "trim", Trim);
  Bind(module, "compare", Compare);
  Bind(module, "gradcheck", GradCheck);
  Bind(module, "bench", Bench);

  nb::class_<Loaded>(module, "Loaded").def("__init__", [](Loaded* self, nb::handle request) {
    new (self) Loaded{Run<LoadOptions>(request, Load)};
  });
  nb::class_<Conversation>(module, "Conversation")
      .def(nb::init<nb::object>())
      .def("reply",
           [](Conversation& self, nb::handle message) {
             const std::string text = BytesOf(message);
             const nb::gil_scoped_release released;
             return Dump(ToJson(self.session.Reply(text)));
           })
      .def(
          "reset", [](Conversation& self) { self.session.Reset(); },
          nb::call_guard<nb::gil_scoped_release>());
}

}  // namespace
}  // namespace lapidary

NB_MODULE(_core, module) { lapidary::Define(module); }  // NOLINT: the macro's own names.
