#include "backprop/batch/convolved_tokens.h"

#include <algorithm>
#include <vector>

namespace lapidary {

ConvolvedTokens ConvolvedTokens::Upload(Context& context, const Batch& batch,
                                        const DeviceBatch& whole, int64_t reach) {
  if (context.planning()) reach = batch.size();  // The worst case keeps every token.
  Batch kept;
  std::vector<int32_t> rows;
  auto scored = batch.scored_rows.begin();  // The next one.
  for (size_t document = 0; document < batch.parents.size(); ++document) {
    const int32_t parent = batch.parents[document];
    const int32_t end = batch.document_offsets[document + 1];
    int32_t position =
        parent == Batch::kNoParent ? 0 : kept.positions[kept.document_offsets[parent + 1] - 1] + 1;
    for (int32_t row = batch.document_offsets[document]; row < end; ++row) {
      // Another document may continue this one, and so read its end.
      const int32_t reader = scored == batch.scored_rows.end() ? end : std::min(*scored, end);
      if (reader - row > reach) continue;
      if (reader == row) {
        kept.scored_rows.push_back(static_cast<int32_t>(rows.size()));
        ++scored;
      }
      rows.push_back(row);
      kept.tokens.push_back(0);
      kept.positions.push_back(position++);
    }
    kept.document_offsets.push_back(static_cast<int32_t>(rows.size()));
  }
  kept.parents = batch.parents;
  kept.prefix = batch.prefix > 0 ? kept.document_offsets[1] : 0;

  const DeviceBatch uploaded = UploadBatch(context, kept, /*vocab_size=*/1, whole.layout.longest);
  LateTokens late = {.kept = TokenChoice::Upload(context, batch, rows),
                     .layout = uploaded.layout,
                     .scored = uploaded.scored};
  // Dropout draws by where a token stood.
  late.layout.dropout_state = late.kept.dropout_state;
  late.scored.dropout_state = whole.scored.dropout_state;
  return {.late = late, .histories = Histories::Upload(context, kept, late.layout)};
}

}  // namespace lapidary
