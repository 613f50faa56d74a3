#pragma once

#include <string>
#include <vector>

namespace softhca::cli {

/// Text in columns, each as wide as its widest cell.
class Table {
 public:
  using Row = std::vector<std::string>;

  explicit Table(Row headings) : rows_{std::move(headings)} {}

  /// Control characters become question marks, since cells may come from other programs.
  void add(Row row);
  bool empty() const { return rows_.size() == 1; }
  std::string text(std::string_view indent = "") const;

 private:
  std::vector<Row> rows_;
};

std::string printable(std::string text);

}  // namespace softhca::cli
