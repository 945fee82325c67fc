#include "backprop/batch/histories.h"

namespace lapidary {

Histories Histories::Upload(Context& context, const Batch& batch, const TokenLayout& layout) {
  Histories histories = {.shared = layout.shared,
                         .offsets = layout.key_offsets,
                         .positions = layout.positions,
                         .longest = layout.longest};
  if (!layout.shared.rows.present()) return histories;
  std::vector<int32_t> positions;
  std::vector<int32_t> own;
  for (size_t document = 0; document < batch.parents.size(); ++document) {
    const int32_t first = batch.positions[batch.document_offsets[document]];
    const int32_t last = batch.positions[batch.document_offsets[document + 1] - 1];
    for (int32_t position = 0; position <= last; ++position) {
      if (position >= first) own.push_back(static_cast<int32_t>(positions.size()));
      positions.push_back(position);
    }
  }
  histories.positions = context.Upload(positions);
  histories.own.rows = context.Upload(own);
  return histories;
}

Matrix Histories::AmongCopies(Context& context, const Matrix& d_own) const {
  if (!own.present()) return d_own;
  const Matrix d_all = shared.RoomToSpread(context, d_own);
  own.Return(context, d_own, d_all);
  return d_all;
}

}  // namespace lapidary
