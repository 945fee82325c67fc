// The module that reads Parquet and Arrow files.

#include <arrow/array.h>
#include <arrow/array/concatenate.h>
#include <arrow/chunked_array.h>
#include <arrow/io/file.h>
#include <arrow/ipc/reader.h>
#include <arrow/record_batch.h>
#include <arrow/util/byte_size.h>
#include <arrow/util/key_value_metadata.h>
#include <parquet/arrow/reader.h>
#include <parquet/arrow/schema.h>

#include <algorithm>
#include <stdexcept>
#include <utility>

#include <nlohmann/json.hpp>

#include "util/records/modules/arrow_json.h"
#include "util/records/modules/module.h"
#include "util/records/raw_record.h"

namespace lapidary {
namespace {

// The library expands a page or a batch whole, before any row of it can be measured.
constexpr int64_t kMaxDecodedBytes = int64_t{2} << 30;

// The default pool would keep what is freed. This one is never destroyed, since the library's own
// threads may free a buffer after its reader has gone.
arrow::MemoryPool* Pool() {
  static auto* const pool =
      new arrow::CappedMemoryPool(arrow::system_memory_pool(), kMaxDecodedBytes);
  return pool;
}

void Check(const arrow::Status& status) {
  if (status.IsOutOfMemory()) {
    throw std::runtime_error("a part of it expands past the limit of " +
                             std::to_string(kMaxDecodedBytes >> 30) +
                             " GiB; save it in smaller pages or batches");
  }
  if (!status.ok()) throw std::runtime_error(status.message());
}

template <typename Value>
Value Take(arrow::Result<Value> result) {
  Check(result.status());
  return std::move(result).ValueUnsafe();
}

bool IsBulky(const arrow::DataType& type, bool in_list = false) {
  if (arrow::is_binary(type.id()) || (in_list && arrow::is_floating(type.id()))) return true;
  return std::ranges::any_of(type.fields(), [&](const auto& child) {
    return IsBulky(*child->type(), arrow::is_list(type.id()));
  });
}

// What both formats share: batches of the chosen columns, written out a row at a time.
class BatchRows : public ArrowRows {
 public:
  explicit BatchRows(const std::filesystem::path& path)
      : file_(Take(arrow::io::ReadableFile::Open(path, Pool()))) {}

  bool Next(std::string& json) final {
    while (row_ == rows_) {
      batch_.clear();
      row_ = 0;
      rows_ = ReadBatch(batch_);
      if (rows_ < 0) return false;
    }
    json = '{';
    for (size_t column = 0; column < writers_.size(); ++column) {
      if (column > 0) json += ',';
      writers_[column].WriteMember(*batch_[column], row_, json);
    }
    json += '}';
    ++row_;
    return true;
  }

 protected:
  // Returns the indexes of the fields that the request wants.
  std::vector<int> Choose(const arrow::Schema& schema, const ArrowRequest& request) {
    std::vector<bool> is_bulky;
    for (const auto& field : schema.fields()) is_bulky.push_back(IsBulky(*field->type()));
    const std::vector<bool> is_kept = request.choose_columns(schema.field_names(), is_bulky);
    const nlohmann::json recorded = nlohmann::json::parse(
        schema.metadata() ? schema.metadata()->Get("huggingface").ValueOr("") : "", nullptr, false);
    const nlohmann::json& features = MemberOf(MemberOf(recorded, "info"), "features");
    std::vector<int> chosen;
    for (int index = 0; index < schema.num_fields(); ++index) {
      if (!is_kept[index]) continue;
      const arrow::Field& field = *schema.field(index);
      if (schema.GetFieldIndex(field.name()) < 0)
        throw std::runtime_error("two of its columns have the same name; rename one");
      writers_.emplace_back(field, MemberOf(features, field.name()), request.names_labels);
      chosen.push_back(index);
    }
    return chosen;
  }

  // Gives an array for each chosen field, and returns their length, or -1 at the end.
  virtual int64_t ReadBatch(arrow::ArrayVector& columns) = 0;

  const std::shared_ptr<arrow::io::ReadableFile>& file() const { return file_; }

 private:
  std::shared_ptr<arrow::io::ReadableFile> file_;
  std::vector<FieldWriter> writers_;
  arrow::ArrayVector batch_;
  int64_t rows_ = 0;
  int64_t row_ = 0;
};

// Holds a page of each column at a time, however large the row groups are.
class ParquetRows : public BatchRows {
 public:
  explicit ParquetRows(const ArrowRequest& request) : BatchRows(request.path) {
    parquet::ReaderProperties properties(Pool());
    properties.enable_buffered_stream();
    properties.set_page_checksum_verification(true);
    parquet::arrow::FileReaderBuilder builder;
    Check(builder.Open(file(), properties));
    parquet::ArrowReaderProperties conversion;
    conversion.set_pre_buffer(false);
    conversion.set_arrow_extensions_enabled(true);
    reader_ = Take(builder.memory_pool(Pool())->properties(conversion)->Build());
    std::shared_ptr<arrow::Schema> schema;
    Check(reader_->GetSchema(&schema));
    for (const int index : Choose(*schema, request)) {
      RequireShortRows(reader_->manifest().schema_fields[index]);
      Check(reader_->GetColumn(index, &columns_.emplace_back()));
    }
    rows_left_ = reader_->parquet_reader()->metadata()->num_rows();
  }

 private:
  // From the sizes that the file states, so that nothing has to be expanded to find out.
  void RequireShortRows(const parquet::arrow::SchemaField& field) const {
    for (const auto& child : field.children) RequireShortRows(child);
    if (!field.is_leaf()) return;
    const auto metadata = reader_->parquet_reader()->metadata();
    for (int index = 0; index < metadata->num_row_groups(); ++index) {
      const auto group = metadata->RowGroup(index);
      const auto chunk = group->ColumnChunk(field.column_index);
      const int64_t size = std::max(chunk->total_uncompressed_size(), chunk->num_values());
      if (std::cmp_greater(size / std::max<int64_t>(group->num_rows(), 1), kMaxRecordBytes))
        FailOnLongRecord();
    }
  }

  int64_t ReadBatch(arrow::ArrayVector& columns) override {
    constexpr int64_t kBatchBytes = 1 << 20;
    constexpr int64_t kMostRows = 1024;
    if (rows_left_ <= 0) return -1;
    const int64_t rows = std::min(batch_rows_, rows_left_);
    int64_t bytes = 1;
    for (const auto& column : columns_) {
      std::shared_ptr<arrow::ChunkedArray> values;
      Check(column->NextBatch(rows, &values));
      if (values->length() != rows) throw std::runtime_error("a column lacks some of its rows");
      columns.push_back(values->num_chunks() == 1
                            ? values->chunk(0)
                            : Take(arrow::Concatenate(values->chunks(), Pool())));
      Check(columns.back()->Validate());
      bytes += arrow::util::TotalBufferSize(*columns.back());
    }
    rows_left_ -= rows;
    batch_rows_ = std::clamp<int64_t>(rows * kBatchBytes / bytes, 1, std::min(2 * rows, kMostRows));
    return rows;
  }

  std::unique_ptr<parquet::arrow::FileReader> reader_;
  std::vector<std::unique_ptr<parquet::arrow::ColumnReader>> columns_;
  int64_t rows_left_ = 0;
  int64_t batch_rows_ = 1;  // Grows while the rows prove short.
};

// Arrow's stream format, which `datasets` writes, or its file format, also called Feather.
class IpcRows : public BatchRows {
 public:
  explicit IpcRows(const ArrowRequest& request) : BatchRows(request.path) {
    constexpr std::string_view kFileStart = "ARROW1";
    constexpr std::string_view kStreamEnd("\xFF\xFF\xFF\xFF\0\0\0\0", 8);
    arrow::ipc::IpcReadOptions options;
    options.memory_pool = Pool();
    options.use_threads = false;
    if (BytesAt(0, kFileStart.size()) == kFileStart) {
      indexed_ = Take(arrow::ipc::RecordBatchFileReader::Open(file(), options));
    } else {
      // The library takes a stream that stops between two batches for a whole one.
      const int64_t last = std::max<int64_t>(Take(file()->GetSize()) - kStreamEnd.size(), 0);
      if (BytesAt(last, kStreamEnd.size()) != kStreamEnd)
        throw std::runtime_error("it is cut short, or in another format");
      Check(file()->Seek(0));
      stream_ = Take(arrow::ipc::RecordBatchStreamReader::Open(file(), options));
    }
    chosen_ = Choose(stream_ ? *stream_->schema() : *indexed_->schema(), request);
  }

 private:
  std::string BytesAt(int64_t offset, int64_t count) const {
    Check(file()->Seek(offset));
    return Take(file()->Read(count))->ToString();
  }

  int64_t ReadBatch(arrow::ArrayVector& columns) override {
    std::shared_ptr<arrow::RecordBatch> batch;
    if (stream_) {
      batch = Take(stream_->Next());
    } else if (next_batch_ < indexed_->num_record_batches()) {
      batch = Take(indexed_->ReadRecordBatch(next_batch_++));
    }
    if (!batch) return -1;
    batch = Take(batch->SelectColumns(chosen_));
    Check(batch->ValidateFull());  // The offsets in it are the file's own.
    columns = batch->columns();
    return batch->num_rows();
  }

  std::shared_ptr<arrow::RecordBatchReader> stream_;
  std::shared_ptr<arrow::ipc::RecordBatchFileReader> indexed_;
  int next_batch_ = 0;
  std::vector<int> chosen_;
};

std::unique_ptr<ArrowRows> Open(const ArrowRequest& request) {
  if (request.is_parquet) return std::make_unique<ParquetRows>(request);
  return std::make_unique<IpcRows>(request);
}

}  // namespace

extern "C" const ArrowModule kLapidaryArrow = {.open = Open};

}  // namespace lapidary
