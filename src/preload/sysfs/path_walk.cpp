#include "preload/sysfs/path_walk.hpp"

#include "os/raw_call.hpp"

namespace softhca::preload {
namespace {

/// As in Linux.
constexpr int kMostLinks = 40;

class PathWalk {
 public:
  PathWalk(const DeviceTree& tree, std::string_view start, std::string_view path, LastLink last)
      : tree_{tree}, last_{last}, rest_{path} {
    if (!path.starts_with('/') && start != "/") end_.path = start;
  }

  PathEnd finish() && {
    while (has_more_ && step()) {
    }
    if (has_more_) end_.path += '/' + rest_;
    if (end_.path.empty()) end_.path = "/";
    if (!end_.is_ours && demands_directory_) end_.path += '/';
    return std::move(end_);
  }

 private:
  /// Returns false if the rest of the path needs no resolving, or can have none.
  bool step() {
    const std::size_t slash = rest_.find('/');
    const std::string name = rest_.substr(0, slash);
    has_more_ = slash != std::string::npos;
    rest_.erase(0, has_more_ ? slash + 1 : slash);

    demands_directory_ = name.empty() || name == "." || name == "..";
    if (name == "..") go_up();
    const bool was_ours = is_ours(find());
    if (demands_directory_) {
      end_.is_ours = was_ours;
      return true;
    }

    end_.path += '/' + name;
    const TreeNode* node = find();
    end_.is_ours = was_ours || is_ours(node);
    end_.has_entered_ours |= end_.is_ours;
    if (node == nullptr) return !was_ours && step_on_host();
    if (node->kind == TreeNode::Kind::kLink) return follow(node->text);
    return node->is_directory();
  }

  bool step_on_host() {
    if (!end_.path.starts_with("/sys")) return false;
    PathBuffer target;
    const long size =
        raw_call(SYS_readlinkat, AT_FDCWD, end_.path.c_str(), target.data(), target.size());
    if (size <= 0 || size == std::ssize(target)) return size == -EINVAL;
    return follow({target.data(), static_cast<std::size_t>(size)});
  }

  bool follow(std::string_view target) {
    if ((!has_more_ && last_ == LastLink::kKeep) || ++links_ > kMostLinks) return false;
    go_up();
    if (target.starts_with('/')) end_.path.clear();
    rest_ = std::string{target} + (has_more_ ? '/' + rest_ : "");
    has_more_ = true;
    return true;
  }

  void go_up() {
    if (!end_.path.empty()) end_.path.erase(end_.path.rfind('/'));
  }

  const TreeNode* find() const {
    const auto found = tree_.find(end_.path);
    return found != tree_.end() ? &found->second : nullptr;
  }

  static bool is_ours(const TreeNode* node) {
    return node != nullptr && node->kind != TreeNode::Kind::kHostDirectory;
  }

  const DeviceTree& tree_;
  LastLink last_;
  /// Until the walk ends, the root is the empty string.
  PathEnd end_;
  std::string rest_;
  bool has_more_ = true;
  bool demands_directory_ = false;
  int links_ = 0;
};

}  // namespace

PathEnd walk_path(const DeviceTree& tree, std::string_view start, std::string_view path,
                  LastLink last) {
  return PathWalk{tree, start, path, last}.finish();
}

}  // namespace softhca::preload
