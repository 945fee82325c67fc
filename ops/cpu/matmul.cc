#include "ops/cpu/matmul.h"

#include <algorithm>

namespace lapidary::cpu {
namespace {

bool MayBeSparse(const MatmulOp& op) {
  return op.sparse_error > 0 && !op.transpose_a && !op.transpose_b && !op.bias.present() &&
         op.scale == 1;
}

int64_t ItemBytes(const Device& device, const MatmulOp& item) {
  return std::max(DenseWorkspaceBytes(device, item),
                  MayBeSparse(item) ? SparseWorkspaceBytes(device, item) : 0);
}

void MultiplyItem(const Device& device, const MatmulOp& item, Workspace workspace) {
  constexpr int64_t kLeastRows = 32;  // Fewer would not repay measuring b.
  (MayBeSparse(item) && item.c.rows >= kLeastRows ? MultiplySparsely : MultiplyDensely)(
      device, item, workspace);
}

// Room for each worker to compute products of the batch alone.
struct ItemWorkspaces : PerWorker {
  ItemWorkspaces(Arena& arena, const Device& device, const MatmulOp& op)
      : PerWorker(arena, device, ItemBytes(device.OneThread(), op.Item(0))) {}
};

}  // namespace

int64_t WorkspaceBytes(const Device& device, const MatmulOp& op) {
  if (op.batch == 1) return ItemBytes(device, op);
  return std::max(ItemBytes(device, op.Item(0)), BytesFor<ItemWorkspaces>(device, op));
}

void Run(const Device& device, const MatmulOp& op, Workspace workspace) {
  // Dividing a small product costs more than idle threads do, unless most would be idle.
  constexpr int64_t kLargeWork = 1 << 24;
  const bool is_large = op.c.size() / op.batch * op.depth() >= kLargeWork;
  const bool leaves_idle =
      is_large ? op.batch % device.threads() != 0 : op.batch * 4 < device.threads();
  if (op.batch == 1 || leaves_idle) {
    for (int64_t index = 0; index < op.batch; ++index)
      MultiplyItem(device, op.Item(index), workspace);
    return;
  }
  Arena arena(workspace);
  const ItemWorkspaces workspaces(arena, device, op);
  const Device alone = device.OneThread();
  device.ForEachTask(op.batch, [&](int64_t index, int worker) {
    MultiplyItem(alone, op.Item(index), workspaces.Bytes(worker));
  });
}

}  // namespace lapidary::cpu
