#include "preload/sysfs/tree_directory.hpp"

#include <algorithm>

#include "core/base/text.hpp"
#include "os/raw_call.hpp"

namespace softhca::preload {

TreeDirectory TreeDirectory::directory(std::string_view name) const { return add(name, {}); }

TreeDirectory TreeDirectory::shared_directory(std::string_view path) const {
  TreeDirectory reached = *this;
  for (const std::string_view name : split(path, '/')) {
    const std::string next = reached.path_ + '/' + std::string{name};
    const bool is_the_hosts = !tree_->contains(next) && host_has(next);
    reached = reached.add(
        name, {.kind = is_the_hosts ? TreeNode::Kind::kHostDirectory : TreeNode::Kind::kDirectory});
  }
  return reached;
}

void TreeDirectory::file(std::string_view name, const std::string& line) const {
  binary_file(name, line + '\n');
}

void TreeDirectory::binary_file(std::string_view name, const std::string& contents) const {
  add(name, {.kind = TreeNode::Kind::kFile, .text = contents});
}

void TreeDirectory::counters(const std::vector<CounterDescription>& all) const {
  for (const auto& [name, read] : all) {
    add(name, {.kind = TreeNode::Kind::kFile, .text = "0\n", .read_counter = read});
  }
}

void TreeDirectory::character_device(std::string_view name) const {
  add(name, {.kind = TreeNode::Kind::kCharacterDevice});
}

void TreeDirectory::link(std::string_view name, const TreeDirectory& target) const {
  // As in Linux, the text ends in the target's name even if the target is above the link.
  std::string text;
  std::string_view above = path_;
  while (!target.path_.starts_with(std::string{above} + '/')) {
    above = above.substr(0, above.rfind('/'));
    text += "../";
  }
  add(name, {.kind = TreeNode::Kind::kLink, .text = text + target.path_.substr(above.size() + 1)});
}

TreeDirectory TreeDirectory::add(std::string_view name, const TreeNode& node) const {
  std::string entry{name.empty() || name == "." || name == ".." ? "_" : name};
  std::ranges::replace(entry, '/', '_');
  TreeDirectory child{*tree_};
  child.path_ = tree_->try_emplace(path_ + '/' + entry, node).first->first;
  return child;
}

bool host_has(const std::string& path) {
  return raw_call(SYS_faccessat, AT_FDCWD, path.c_str(), F_OK) == 0;
}

}  // namespace softhca::preload
