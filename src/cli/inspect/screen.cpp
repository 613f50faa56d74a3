#include "cli/inspect/screen.hpp"

#include <curses.h>

#include <sstream>

#include "cli/failure.hpp"
#include "os/clock.hpp"

namespace softhca::cli {
namespace {

void draw(const std::string& text) {
  werase(stdscr);
  std::istringstream lines{text};
  bool is_heading = false;
  int row = 0;
  for (std::string line; row < LINES && std::getline(lines, line); ++row) {
    wattrset(stdscr, is_heading ? A_REVERSE : A_NORMAL);
    const bool is_empty = line.empty();
    line.resize(COLS, ' ');
    mvwaddstr(stdscr, row, 0, line.c_str());
    is_heading = is_empty;
  }
  wrefresh(stdscr);
}

}  // namespace

Screen::Screen() : terminal_{newterm(nullptr, stdout, stdin)} {
  if (terminal_ == nullptr) {
    throw command_error("TERM names no terminal that is known here; try --batch");
  }
  cbreak();
  noecho();
  curs_set(0);
}

Screen::~Screen() {
  endwin();
  delscreen(terminal_);
}

bool Screen::show(const std::string& text, Duration time) {
  set_term(terminal_);
  // A key, or a change of the window's size, ends a wait early.
  for (const Instant end = now() + time; now() < end;) {
    draw(text);
    wtimeout(stdscr, static_cast<int>((end - now()) / 1ms) + 1);
    const int key = wgetch(stdscr);
    if (key == 'q' || key == 'Q') return false;
    if (key == ERR) break;
  }
  return true;
}

}  // namespace softhca::cli
