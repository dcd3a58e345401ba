// The bytes that a launch overwrites, so that it can be undone at a cost in proportion to them.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <map>
#include <utility>
#include <vector>

namespace tirx_triton::check {

using Ranges = std::vector<std::pair<int64_t, int64_t>>;  // each a first byte and an end

class Journal {
 public:
  // Call before `size` bytes are written at each address.
  void Note(const int64_t* addresses, size_t count, int64_t size) {
    for (const int64_t* last = addresses + count; addresses != last;) {
      int64_t first = *addresses, end = first + size;
      while (++addresses != last && *addresses == end) end += size;
      while (first < end) {
        int64_t offset = first % kPage, length = std::min(end - first, kWord - offset % kWord);
        At(first - offset).written[offset / kWord] |= ~0ull >> (kWord - length) << offset % kWord;
        first += length;
      }
    }
  }

  // Exchanges memory's bytes with those that were saved. `live` is the memory that still exists.
  void Swap(const Ranges& live) {
    ForEach(live, [](uint8_t* memory, uint8_t& saved) { std::swap(*memory, saved); });
  }

  // A hash of the bytes that now differ from those that were saved, and of their addresses.
  uint64_t Changes(const Ranges& live) {
    uint64_t hash = 0;
    ForEach(live, [&](uint8_t* memory, uint8_t& saved) {
      if (*memory == saved) return;
      hash = (hash ^ (reinterpret_cast<uint64_t>(memory) << 8 | *memory)) * 0x9E3779B97F4A7C15ull;
      hash ^= hash >> 29;
    });
    return hash;
  }

 private:
  // A page divides the system's, so all of it can be read if any byte can.
  static constexpr int64_t kPage = 1024, kWord = 64;

  struct Page {
    std::array<uint8_t, kPage> saved;
    std::array<uint64_t, kPage / kWord> written{};
  };

  Page& At(int64_t start) {
    auto& [cached, page] = recent_[start / kPage % recent_.size()];
    if (page == nullptr || cached != start) {
      auto [entry, added] = pages_.try_emplace(start);
      cached = start;
      page = &entry->second;
      if (added) std::memcpy(page->saved.data(), reinterpret_cast<void*>(start), kPage);
    }
    return *page;
  }

  // `live` is ascending, and disjoint.
  template <typename Visit>
  void ForEach(const Ranges& live, Visit visit) {
    for (auto [first, end] : live) {
      for (auto entry = pages_.lower_bound(first & -kPage);
           entry != pages_.end() && entry->first < end; ++entry) {
        auto& [start, page] = *entry;
        for (int64_t i = std::max<int64_t>(first - start, 0); i < std::min(end - start, kPage);
             ++i) {
          if (page.written[i / kWord] >> i % kWord & 1) {
            visit(reinterpret_cast<uint8_t*>(start + i), page.saved[i]);
          }
        }
      }
    }
  }

  std::map<int64_t, Page> pages_;
  std::array<std::pair<int64_t, Page*>, 256> recent_{};
};

}  // namespace tirx_triton::check
