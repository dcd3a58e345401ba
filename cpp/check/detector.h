// Compares each access with the earlier ones to the same bytes. Which must be ordered, and in which
// planes, is for tirx_triton/emulator/checking/ordering.py to say.
#pragma once

#include <cstring>
#include <functional>
#include <optional>
#include <tuple>

#include "journal.h"
#include "shadow.h"
#include "traffic.h"

namespace tirx_triton::check {

enum Space { kGlobal, kShared, kLocal, kTensor, kSpaces };
enum Cost { kFree, kSectors, kPasses };

enum Distance { kSameWarp, kSameBlock, kSameCluster, kApart, kDistances };

struct Sighting {
  Agent agent;
  int64_t place;  // an address in global memory, and else an offset in its block or thread
};

// An instruction's accesses of one kind.
struct Site {
  uint16_t kind = 0;
  Space space = kGlobal;
  Role role = kRead;
  Cost cost = kFree;
  bool remembered = true, needs_value = false;
  bool strong = false;  // at the device's scope
  bool late = false;    // A dependent launch may have started.
  uint32_t used = 0;    // a mask of each access's bytes, unless it is all of them
  Ranges tensors;       // the places where an access may start, unless it is anywhere
  Traffic traffic;
  bool was_inside = false;
  std::optional<Sighting> outside;
  // Of its reads of what nothing wrote: the first, and a mask of bytes by the offset of a chunk.
  Sighting first_unwritten{};
  std::unordered_map<int64_t, uint16_t> unwritten;
};

struct Rule {
  // Masks of planes, in one of which the earlier access must be known. 0 is no requirement.
  std::array<uint32_t, kDistances> required;
  uint32_t telling;  // The planes from which to tell what is missing.
};

struct Conflict {
  uint32_t earlier_site, later_site;
  uint32_t known, known_in_step;  // masks of planes
  int distance;
  bool same_value, simultaneous;

  auto tied() const {
    return std::tie(earlier_site, later_site, known, known_in_step, distance, same_value,
                    simultaneous);
  }
  bool operator<(const Conflict& other) const { return tied() < other.tied(); }
};

struct Example {
  Agent earlier, later;
  int64_t place;  // as in a Sighting
  int64_t count;
};

// Global memory that nothing has written yet. Its reads are not remembered.
struct QuietRange {
  int64_t first, end;
  bool was_read = false, was_written = false;
};

class Detector {
 public:
  Detector(std::vector<PlaneSpec> planes, std::function<Rule(int, int)> rule,
           std::vector<QuietRange> quiet)
      : knowledge(std::move(planes)), quiet(std::move(quiet)), rule_(std::move(rule)) {}

  // Where a space lies in this wave, and the bytes for each of its blocks or threads.
  void Place(Space space, int64_t base, int64_t bytes, int64_t stride) {
    Extent& extent = extents_[space];
    knowledge.ForgetFlags(extent.base, extent.base + extent.bytes);
    extent = {base, bytes, stride};
    shadows_[space] = Shadow();
  }

  // This launch may start while `previous` runs. A thread that has waited for it knows `plane`.
  void Follow(Detector* previous, Plane plane) {
    previous_ = previous;
    awaited_ = plane;
    knowledge.InheritFlags(previous->knowledge, Clock({{Key(plane, 0), Key(plane, 1), 1}}));
  }

  size_t AddSite(Site site) {
    // Updates are many, so they are compared with each other only where a scope may be too narrow.
    compares_updates_[site.space] |= site.role == kUpdate && !site.strong;
    sites.push_back(std::move(site));
    return sites.size() - 1;
  }

  // Each thread accesses `size` bytes at each of its `columns` addresses. A `stream` stands in for
  // the threads as the agent. `values`, if given, are stored, to see if they change anything.
  Time Access(uint32_t site, Threads threads, const int64_t* addresses, size_t columns,
              int64_t size, std::optional<Agent> stream, const uint8_t* values) {
    Current access{site, &sites.at(site)};
    access.stamp.time = knowledge.Tick();
    if (access.site->cost != kFree) CountTraffic(access.site, threads, addresses, size);
    if (!access.site->tensors.empty()) CheckTensors(access.site, threads, addresses);
    for (size_t i = 0, next; i < threads.count; i = next) {
      access.thread = threads.ids[i];
      Agent agent = stream.value_or(knowledge.agent(access.thread));
      access.stamp.warp = uint32_t(agent / kWarp);
      access.stamp.lanes = 1u << agent % kWarp;
      next = i + 1;
      if (columns == 1 && access.site->role != kWrite && !stream) {
        for (; next < threads.count && addresses[next] == addresses[i]; ++next) {
          if (threads.ids[next] / kWarp != access.thread / kWarp) break;
          access.stamp.lanes |= 1u << threads.ids[next] % kWarp;
        }
      }
      access.twins = threads.ids + i;
      access.twin_count = next - i;
      for (Record& record : access.approved) record.stamp.time = 0;
      access.is_early = previous_ != nullptr && access.site->space == kGlobal &&
                        !knowledge.Knows(access.thread, awaited_, {0, 1, 1});
      for (uint32_t rest = access.site->used; rest != 0; rest &= rest - 1) {
        int64_t byte = addresses[i] + __builtin_ctz(rest);
        Touch(&access, byte, byte + 1);
      }
      if (access.site->used != 0) continue;
      if (values != nullptr) {
        // Each piece is judged alone, since two stores may overlap only in part.
        for (size_t j = i * columns; j < (i + 1) * columns; ++j) {
          void* memory = reinterpret_cast<void*>(addresses[j]);
          access.same_value = std::memcmp(memory, values + j * size, size) == 0;
          std::memcpy(memory, values + j * size, size);
          Touch(&access, addresses[j], addresses[j] + size);
        }
        continue;
      }
      const int64_t *row = addresses + i * columns, *row_end = row + columns;
      while (row != row_end) {
        int64_t first = *row, end = first + size;
        while (++row != row_end && *row == end) end += size;
        Touch(&access, first, end);
      }
    }
    return access.stamp.time;
  }

  Knowledge knowledge;
  std::vector<Site> sites;
  std::map<Conflict, Example> conflicts;
  // By the sites of the previous launch and of this one.
  std::map<std::pair<uint32_t, uint32_t>, Example> overlaps;
  std::vector<QuietRange> quiet;  // ascending, and disjoint
  bool missed_reads = false;      // A quiet range was read and then written.

 private:
  struct Extent {
    int64_t base = 0, bytes = 0, stride = INT64_MAX;
  };

  struct Current {
    uint32_t site_number;
    Site* site;
    Stamp stamp{};
    int64_t thread = 0;
    const int64_t* twins = nullptr;  // The threads that make this same access, `thread` first.
    size_t twin_count = 0;
    bool same_value = false;
    bool is_early = false;  // The previous launch may still be running.
    // Neighbouring chunks mostly have the same history, so recent verdicts are kept.
    std::array<Record, 4> approved{};
    Record reported{};
    std::tuple<int64_t, bool> reported_for{-1, false};
    Example* example = nullptr;
  };

  static bool SameAccess(const Record& a, const Record& b) {
    return a.stamp.time == b.stamp.time && a.stamp.warp == b.stamp.warp &&
           a.stamp.lanes == b.stamp.lanes;
  }

  void CountTraffic(Site* site, Threads threads, const int64_t* addresses, int64_t size) {
    threads.ForEachGroup([](int64_t thread) { return thread / kWarp; },
                         [&](Threads warp) {
                           Request request;
                           request.size = int(size);
                           for (int64_t thread : warp) {
                             request.addresses[thread % kWarp] = *addresses++;
                             request.lanes |= 1u << thread % kWarp;
                           }
                           if (site->cost == kSectors) return CountSectors(request, &site->traffic);
                           CountPasses(request, &site->traffic);
                         });
  }

  void CheckTensors(Site* site, Threads threads, const int64_t* addresses) const {
    for (int64_t thread : threads) {
      int64_t place = PlaceOf(site->space, *addresses++);
      auto holds = [&](const auto& range) { return range.first <= place && place < range.second; };
      if (std::any_of(site->tensors.begin(), site->tensors.end(), holds)) {
        site->was_inside = true;
      } else if (!site->outside) {
        site->outside = {knowledge.agent(thread), place};
      }
    }
  }

  // Whether an access to global memory can be passed over.
  bool IsQuiet(int64_t address, Role role) {
    auto range = std::partition_point(quiet.begin(), quiet.end(),
                                      [&](const QuietRange& each) { return each.end <= address; });
    if (range == quiet.end() || range->first > address || range->was_written) return false;
    (role == kRead ? range->was_read : range->was_written) = true;
    missed_reads |= range->was_read && range->was_written;
    return role == kRead;
  }

  void Touch(Current* access, int64_t first, int64_t end) {
    const Site& site = *access->site;
    bool is_quiet = site.space == kGlobal && IsQuiet(first, site.role) && !site.late;
    if (is_quiet && !access->is_early) return;
    for (int64_t start = first & -kChunk; start < end; start += kChunk) {
      uint32_t below_end = (1u << std::min<int64_t>(end - start, kChunk)) - 1;
      int skipped = int(std::max<int64_t>(first - start, 0));
      uint16_t bytes = uint16_t(below_end >> skipped << skipped);
      if (access->is_early) CompareWithPrevious(*access, start, bytes);
      if (!is_quiet) TouchChunk(access, start, bytes);
    }
  }

  void CompareWithPrevious(const Current& access, int64_t start, uint16_t bytes) {
    Shadow& shadow = previous_->shadows_[kGlobal];
    const Chunk* chunk = shadow.Find(start);
    for (Role role : {kWrite, kUpdate, kRead}) {
      if (chunk == nullptr || (role == kRead && access.site->role == kRead)) continue;
      shadow.ForEach(chunk->lists[role], bytes, [&](const Record& record) {
        const Site& earlier = previous_->sites[record.site];
        if ((role == kRead && !earlier.late) || (earlier.strong && access.site->strong)) return;
        Agent agent = Agent(record.stamp.warp) * kWarp + __builtin_ctz(record.stamp.lanes);
        int64_t place = start + __builtin_ctz(record.bytes & bytes);
        overlaps.try_emplace({record.site, access.site_number},
                             Example{agent, knowledge.agent(access.thread), place, 1});
      });
    }
  }

  void TouchChunk(Current* access, int64_t start, uint16_t bytes) {
    Site& site = *access->site;
    Shadow& shadow = shadows_[site.space];
    Chunk& chunk = shadow.At(start);
    if (uint16_t unwritten = bytes & ~chunk.written; unwritten && site.needs_value) {
      NoteUnwritten(*access, start, unwritten);
    }
    bool repeats = false;
    for (Role role : {kWrite, kUpdate, kRead}) {
      if (role == site.role &&
          (role == kRead || (role == kUpdate && !compares_updates_[site.space]))) {
        continue;
      }
      shadow.ForEach(chunk.lists[role], bytes, [&](const Record& record) {
        int64_t thread = Unordered(access, record);
        if (thread < 0) return;
        uint16_t common = record.bytes & bytes;
        bool same_value = access->same_value;
        if (role == kWrite && site.role == kRead) {
          same_value = HasOrderedWrite(*access, thread, chunk, common);
        }
        repeats |= role == kWrite && same_value;
        Report(access, thread, record, start + __builtin_ctz(common), same_value);
      });
    }
    if (site.role != kRead) chunk.written |= bytes;
    if (!site.remembered) return;
    // Unordered writes of one value are all kept: a read needs only one of them.
    if (site.role == kWrite && !repeats) {
      for (uint32_t& list : chunk.lists) shadow.Forget(&list, bytes);
    }
    shadow.Add(&chunk, site.role, {access->stamp, access->site_number, 0, bytes, site.kind});
  }

  bool HasOrderedWrite(const Current& access, int64_t thread, const Chunk& chunk, uint16_t bytes) {
    uint16_t covered = 0;
    shadows_[access.site->space].ForEach(chunk.lists[kWrite], bytes, [&](const Record& record) {
      if (IsOrdered(thread, record, Required(access, record))) covered |= record.bytes;
    });
    return (bytes & ~covered) == 0;
  }

  const Rule& RuleFor(const Current& access, const Record& record) {
    size_t later = access.site->kind;
    if (rules_.size() <= later) rules_.resize(later + 1);
    if (rules_[later].size() <= record.kind) rules_[later].resize(record.kind + 1);
    std::optional<Rule>& rule = rules_[later][record.kind];
    if (!rule) rule = rule_(record.kind, int(later));
    return *rule;
  }

  uint32_t Required(const Current& access, const Record& record) {
    return RuleFor(access, record).required[DistanceTo(access.thread, record)];
  }

  Distance DistanceTo(int64_t thread, const Record& record) const {
    Agent own = knowledge.agent(thread), other = Agent(record.stamp.warp) * kWarp;
    if ((own ^ other) < kBlockAgents) return (own ^ other) < kWarp ? kSameWarp : kSameBlock;
    Agent cluster = Agent(knowledge.cluster_size()) * kBlockAgents;
    return cluster > kBlockAgents && own / cluster == other / cluster ? kSameCluster : kApart;
  }

  bool IsOrdered(int64_t thread, const Record& record, uint32_t planes) const {
    for (uint32_t rest = planes; rest != 0; rest &= rest - 1) {
      if (knowledge.Knows(thread, __builtin_ctz(rest), record.stamp)) return true;
    }
    return planes == 0;
  }

  // A thread of the access that is not ordered after `record`, or -1.
  int64_t Unordered(Current* access, const Record& record) {
    Record& approved = access->approved[record.stamp.time % access->approved.size()];
    if (SameAccess(record, approved)) return -1;
    // One instruction of one agent may name the same bytes twice.
    if (SameAccess(record, {access->stamp, 0, 0, 0, 0})) return -1;
    uint32_t planes = Required(*access, record);
    bool by_clock_alone = DistanceTo(access->thread, record) != kSameWarp;
    for (size_t i = 0; i < access->twin_count && planes != 0; ++i) {
      int64_t thread = access->twins[i];
      bool as_before =
          i > 0 && by_clock_alone &&
          knowledge.known(thread).identity() == knowledge.known(access->twins[i - 1]).identity();
      if (!as_before && !IsOrdered(thread, record, planes)) return thread;
    }
    approved = record;
    return -1;
  }

  void Report(Current* access, int64_t thread, const Record& record, int64_t address,
              bool same_value) {
    std::tuple subject(thread, same_value);
    if (!SameAccess(record, access->reported) || subject != access->reported_for) {
      Conflict conflict{record.site,
                        access->site_number,
                        0,
                        0,
                        DistanceTo(thread, record),
                        same_value,
                        record.stamp.time == access->stamp.time};
      for (uint32_t rest = RuleFor(*access, record).telling; rest != 0; rest &= rest - 1) {
        Plane plane = __builtin_ctz(rest);
        bool known = knowledge.Knows(thread, plane, record.stamp);
        conflict.known |= uint32_t(known) << plane;
        known = known || knowledge.KnowsInStep(thread, plane, record.stamp);
        conflict.known_in_step |= uint32_t(known) << plane;
      }
      Agent later = knowledge.agent(thread);
      uint32_t others = record.stamp.lanes & ~(1u << later % kWarp);
      Agent earlier = Agent(record.stamp.warp) * kWarp;
      earlier += __builtin_ctz(others != 0 ? others : record.stamp.lanes);
      Example first{earlier, later, PlaceOf(access->site->space, address), 0};
      access->example = &conflicts.try_emplace(conflict, first).first->second;
      access->reported = record;
      access->reported_for = subject;
    }
    access->example->count += 1;
  }

  void NoteUnwritten(const Current& access, int64_t start, uint16_t bytes) {
    Site& site = *access.site;
    int64_t place = PlaceOf(site.space, start);
    if (site.unwritten.empty()) {
      site.first_unwritten = {knowledge.agent(access.thread), place + __builtin_ctz(bytes)};
    }
    site.unwritten[place] |= bytes;
  }

  int64_t PlaceOf(Space space, int64_t address) const {
    return (address - extents_[space].base) % extents_[space].stride;
  }

  std::function<Rule(int, int)> rule_;
  std::vector<std::vector<std::optional<Rule>>> rules_;  // by the later kind, then the earlier
  std::array<Shadow, kSpaces> shadows_;
  std::array<Extent, kSpaces> extents_;
  std::array<bool, kSpaces> compares_updates_{};
  Detector* previous_ = nullptr;
  Plane awaited_ = 0;
};

}  // namespace tirx_triton::check
