#pragma once

#include <span>

#include "ops/context.h"

namespace lapidary {

struct MuonOperands {
  SgdOp step;
  Matrix momentum;
};

// Muon's update of each matrix (Jordan et al., 2024), as torch.optim.Muon does it with
// adjust_lr_fn="match_rms_adamw": a step along the momentum with its singular values brought near
// 1, sized so that AdamW's learning rate and weight decay suit it. The gradients are used up. If
// squared_norm is not finite, the weights and the momentum stay as they are.
void UpdateWithMuon(Context& context, std::span<const MuonOperands> matrices);

}  // namespace lapidary
