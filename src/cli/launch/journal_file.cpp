#include "cli/launch/journal_file.hpp"

#include <fcntl.h>

namespace softhca::cli {

JournalFile::JournalFile()
    : is_shared_{largest_file_size() >= sizeof(runtime::RunJournal) &&
                 ftruncate(file_.get(), sizeof(runtime::RunJournal)) == 0 &&
                 fcntl(file_.get(), F_ADD_SEALS, F_SEAL_SHRINK) == 0},
      journal_{static_cast<runtime::RunJournal*>(
          mmap(nullptr, sizeof(runtime::RunJournal), PROT_READ | PROT_WRITE,
               is_shared_ ? MAP_SHARED : MAP_PRIVATE | MAP_ANONYMOUS, is_shared_ ? file_.get() : -1,
               0))} {
  if (journal_ == MAP_FAILED) throw system_call_error("map the journal of a run");
}

JournalFile::~JournalFile() { munmap(journal_, sizeof(runtime::RunJournal)); }

void JournalFile::announce_in(Environment& environment) const {
  environment[runtime::kRunJournal.variable] = file_.make_path_for_descendants();
}

}  // namespace softhca::cli
