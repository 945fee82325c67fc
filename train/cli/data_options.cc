#include "train/cli/data_options.h"

namespace lapidary {

void AddDataOptions(Parser& parser, DataOptions& options) {
  parser.Paths("--data", options.data,
               "Files of text, JSONL, JSON, CSV, TSV, Parquet, Arrow or .xlsx, or folders of them");
  parser.Required("--data");
  parser.Text("--prompt-column", options.prompt_column, "NAME",
              "The column with the prompts. Default: recognised by its name");
  parser.Text("--response-column", options.response_column, "NAME",
              "The column with the replies. Default: recognised by its name");
  parser.Text("--text-column", options.text_column, "NAME", "Use this column alone, as plain text");
  parser.Exclusive("--text-column", "--prompt-column");
  parser.Exclusive("--text-column", "--response-column");
  parser.Words("--exclude", options.exclude,
               "Files and folders to leave out, by name, path or a pattern such as '*.log'");
  parser.Flag("--skip-bad", options.skip_bad,
              "Leave out and count the records and files that cannot be read, instead of stopping");
  parser.Text("--document-separator", options.document_separator, "TEXT",
              "Divide running text into documents at this, such as '<|endoftext|>' or '\\n\\n'");
  parser.Flag("--as-text", options.as_text, "Read JSON, CSV and TSV files as running text too");
  parser.Flag("--score-prompts", options.score_prompts,
              "Score every token of a chat, not only the replies");
  parser.Flag("--parse-special", options.parse_special,
              "Read control strings such as <eos> in the data as control tokens");
}

void AddValidationOptions(Parser& parser, DataOptions& options) {
  parser.Paths("--val-data", options.val_data, "Validate on these instead of held-out data");
  parser.Real(
      "--val-fraction", options.val_fraction, {.min = 0, .max = 0.99},
      "The share of the data to hold out; 0 for none. Default: 0.1, less of a large corpus");
  parser.Exclusive("--val-data", "--val-fraction");
  parser.Flag("--allow-changed-data", options.may_have_changed,
              "Resume the run even if its data, or the way that is read, has changed");
}

}  // namespace lapidary
