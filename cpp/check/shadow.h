// For each 16 bytes of memory, the accesses that a later one might race with.
#pragma once

#include <array>
#include <memory>
#include <unordered_map>

#include "knowledge.h"

namespace tirx_triton::check {

constexpr int kChunk = 16;

// A write replaces what came before it. Reads and atomic updates pile up until then.
enum Role { kWrite, kUpdate, kRead, kRoles };

struct Record {
  Stamp stamp;
  uint32_t site;
  uint32_t next;  // 0 ends a list
  uint16_t bytes;
  uint16_t kind;
  // Neighbouring lanes that access neighbouring bytes share a record. Each then has `width` bytes
  // of its own, from `lane * width - origin`. With a width of 0, every lane has all the bytes.
  int16_t width = 0, origin = 0;
};

struct Chunk {
  std::array<uint32_t, kRoles> lists{};  // newest first
  uint16_t written = 0;                  // bytes
  uint16_t added = 0;                    // records, since the lists were last thinned
};

class Shadow {
 public:
  Shadow() { Allocate(); }
  Shadow& operator=(Shadow&&) = default;

  Chunk& At(int64_t address) {
    int64_t number = address / kPageBytes;
    auto& [cached, page] = recent_[number % recent_.size()];
    if (page == nullptr || cached != number) {
      cached = number;
      page = &pages_[number];
    }
    return (*page)[address % kPageBytes / kChunk];
  }

  const Chunk* Find(int64_t address) const {
    auto page = pages_.find(address / kPageBytes);
    return page == pages_.end() ? nullptr : &page->second[address % kPageBytes / kChunk];
  }

  template <typename Visit>
  void ForEach(uint32_t list, uint16_t bytes, Visit visit) {
    while (list != 0) {
      const Record& record = Get(list);
      list = record.next;
      if (record.width == 0 && record.bytes & bytes) visit(record);
      for (uint32_t rest = record.width ? record.bytes & bytes : 0; rest != 0;) {
        int lane = (__builtin_ctz(rest) + record.origin) >> __builtin_ctz(record.width);
        Record own = record;
        own.stamp.lanes = 1u << lane;
        own.bytes &= ((1u << record.width) - 1) << (lane * record.width - record.origin);
        visit(own);
        rest &= ~uint32_t(own.bytes);
      }
    }
  }

  void Forget(uint32_t* list, uint16_t bytes) {
    Filter(list, [&](Record& record) { return (record.bytes &= ~bytes) != 0; });
  }

  void Add(Chunk* chunk, Role role, Record record) {
    uint32_t* list = &chunk->lists[role];
    if (*list != 0 && Replaces(record, Get(*list))) {
      record.next = Get(*list).next;
      Get(*list) = record;
      return;
    }
    if (*list != 0 && Extend(&Get(*list), record)) return;
    record.next = *list;
    *list = Allocate();
    Get(*list) = record;
    if (++chunk->added == kMostRecords) {
      chunk->added = 0;
      for (uint32_t& each : chunk->lists) Thin(&each);
    }
  }

 private:
  static constexpr int64_t kPageBytes = 1024;
  static constexpr size_t kMostRecords = 64;
  static constexpr uint32_t kSlab = 4096;
  using Page = std::array<Chunk, kPageBytes / kChunk>;

  // Whatever is ordered after `later` is ordered after `earlier` too.
  static bool Replaces(const Record& later, const Record& earlier) {
    if (later.width && (later.width != earlier.width || later.origin != earlier.origin)) {
      return false;
    }
    return later.stamp.warp == earlier.stamp.warp && later.kind == earlier.kind &&
           !(earlier.stamp.lanes & ~later.stamp.lanes) && !(earlier.bytes & ~later.bytes);
  }

  // Adds one lane's part of an access to the record of its neighbours, if it lies in line with
  // them.
  static bool Extend(Record* others, const Record& own) {
    if (others->stamp.time != own.stamp.time || others->stamp.warp != own.stamp.warp) return false;
    int first = __builtin_ctz(own.bytes), width = __builtin_ctz(~(own.bytes >> first));
    if (own.stamp.lanes & (own.stamp.lanes - 1) || width & (width - 1)) return false;
    int origin = __builtin_ctz(own.stamp.lanes) * width - first;
    bool is_neighbour = others->stamp.lanes == own.stamp.lanes >> 1 && first >= width &&
                        others->bytes == own.bytes >> width;
    if (others->width ? others->width != width || others->origin != origin : !is_neighbour) {
      return false;
    }
    others->width = int16_t(width);
    others->origin = int16_t(origin);
    others->stamp.lanes |= own.stamp.lanes;
    others->bytes |= own.bytes;
    return true;
  }

  Record& Get(uint32_t index) { return (*slabs_[index / kSlab])[index % kSlab]; }

  uint32_t Allocate() {
    if (uint32_t index = free_) {
      free_ = Get(index).next;
      return index;
    }
    if (used_ % kSlab == 0) slabs_.emplace_back(new std::array<Record, kSlab>);
    return used_++;
  }

  template <typename Keep>
  void Filter(uint32_t* link, Keep keep) {
    while (uint32_t index = *link) {
      Record& record = Get(index);
      if (keep(record)) {
        link = &record.next;
      } else {
        *link = record.next;
        record.next = free_;
        free_ = index;
      }
    }
  }

  // Keeps the newest records that no newer one replaces, and the oldest.
  void Thin(uint32_t* list) {
    std::array<const Record*, kMostRecords> kept;
    std::array<uint8_t, 256> newest_of_warp{};  // one more than a position in `kept`
    std::array<uint8_t, kMostRecords> next_of_warp;
    size_t count = 0;
    Filter(list, [&](const Record& record) {
      if (count == kMostRecords) return record.next == 0;
      uint8_t& newest = newest_of_warp[uint32_t(record.stamp.warp * 2654435761u) >> 24];
      for (uint8_t i = newest; i != 0; i = next_of_warp[i - 1]) {
        if (Replaces(*kept[i - 1], record)) return false;
      }
      kept[count] = &record;
      next_of_warp[count] = newest;
      newest = uint8_t(++count);
      return true;
    });
  }

  std::unordered_map<int64_t, Page> pages_;
  std::array<std::pair<int64_t, Page*>, 256> recent_{};
  std::vector<std::unique_ptr<std::array<Record, kSlab>>> slabs_;
  uint32_t used_ = 0, free_ = 0;
};

}  // namespace tirx_triton::check
