// What each thread of a wave knows to have happened, and how synchronisation passes that on.
#pragma once

#include <array>
#include <map>
#include <unordered_map>

#include "clock.h"

namespace tirx_triton::check {

// Threads by their numbers in the wave, ascending.
struct Threads {
  const int64_t* ids;
  size_t count;

  const int64_t* begin() const { return ids; }
  const int64_t* end() const { return ids + count; }

  // Calls `visit` with each run of threads for which `group` gives the same value.
  template <typename Group, typename Visit>
  void ForEachGroup(Group group, Visit visit) const {
    for (size_t first = 0, last = 0; first < count; first = last) {
      auto key = group(ids[first]);
      while (last < count && group(ids[last]) == key) ++last;
      visit(Threads{ids + first, last - first});
    }
  }
};

struct PlaneSpec {
  int width;       // A thread's own time stands for this many threads: 1, a warp or a warpgroup.
  bool current;    // Its own time is always the present.
  bool published;  // Others can learn it.
};

// One access or more, by lanes of one warp at one time.
struct Stamp {
  uint32_t warp, lanes;
  Time time;
};

enum Scope { kBlock, kCluster, kDevice, kScopes };

// How a strong access takes part in synchronisation.
struct Order {
  bool reads, writes, acquires, releases;
  bool observes;  // A reduction reads, but nothing can be acquired through it.
  int scope;
};

class Knowledge {
 public:
  explicit Knowledge(std::vector<PlaneSpec> planes)
      : planes_(std::move(planes)), own_(planes_.size()) {}

  void BeginWave(Agent first_block, int64_t blocks, int64_t block_stride, int cluster_size) {
    agents_.clear();
    for (Agent block = first_block; block < first_block + blocks; ++block) {
      for (int64_t i = 0; i < block_stride; ++i) agents_.push_back(block * kBlockAgents + i);
    }
    cluster_size_ = cluster_size;
    known_.assign(agents_.size(), Clock());
    for (auto& times : own_) times.clear();
    for (auto& snapshots : fenced_) snapshots.clear();
    for (auto& clocks : observed_) clocks.clear();
    fenced_by_others_.clear();
  }

  size_t size() const { return agents_.size(); }
  Plane plane_count() const { return Plane(planes_.size()); }
  Agent agent(int64_t thread) const { return agents_[thread]; }
  const Clock& known(int64_t thread) const { return known_[thread]; }
  int cluster_size() const { return cluster_size_; }
  Time Tick() { return ++now_; }

  // Whether `thread` knows of every lane of `stamp`.
  bool Knows(int64_t thread, Plane plane, Stamp stamp) const {
    uint64_t first = Key(plane, Agent(stamp.warp) * kWarp);
    uint32_t lanes = stamp.lanes & ~OwnLanes(thread, plane, stamp);
    while (lanes != 0) {
      uint64_t key = first + __builtin_ctz(lanes);
      auto run = known_[thread].From(key);
      if (run == known_[thread].runs().end() || run->first > key || run->time < stamp.time) {
        return false;
      }
      lanes = run->end - first >= kWarp ? 0 : lanes >> (run->end - first) << (run->end - first);
    }
    return true;
  }

  // Whether it would, if the lanes of each warp ran in step.
  bool KnowsInStep(int64_t thread, Plane plane, Stamp stamp) const {
    uint64_t first = Key(plane, Agent(stamp.warp) * kWarp);
    int64_t leader = thread / kWarp * kWarp;
    for (int64_t lane = leader; lane < leader + kWarp; ++lane) {
      if (OwnLanes(lane, plane, stamp) != 0) return true;
      const Clock& clock = known_[lane];
      if (lane > leader && clock.identity() == known_[lane - 1].identity()) continue;
      for (auto run = clock.From(first); run != clock.runs().end(); ++run) {
        if (run->first >= first + kWarp) break;
        if (run->time >= stamp.time) return true;
      }
    }
    return false;
  }

  // The first of `threads` in whose warp no lane knows all of `events`, or -1.
  int64_t Unaware(Threads threads, const Clock& events) const {
    int64_t unaware = -1;
    threads.ForEachGroup([](int64_t thread) { return thread / kWarp; },
                         [&](Threads warp) {
                           if (unaware < 0 && !WarpKnows(warp.ids[0], events))
                             unaware = warp.ids[0];
                         });
    return unaware;
  }

  // The present moment of `threads`, in one plane.
  Clock Now(Threads threads, Plane plane) const {
    std::vector<Run> runs;
    for (int64_t thread : threads) AppendOwn(&runs, thread, plane, now_);
    return Clock(std::move(runs));
  }

  // All that `threads` know and have done.
  Clock Release(Threads threads) const {
    return Gather(threads, [&](int64_t thread) { return std::pair(&known_[thread], now_); });
  }

  // What they knew and had done at their last fence of this scope or a wider one.
  Clock ReleaseFenced(Threads threads, int scope) const {
    const auto& fenced = fenced_[scope];
    if (fenced.empty()) return Clock();
    Clock own =
        Gather(threads, [&](int64_t t) { return std::pair(&fenced[t].known, fenced[t].time); });
    return fenced_by_others_.empty() ? own : own.Join(JoinOf(fenced_by_others_, threads));
  }

  void Acquire(Threads threads, const Clock& clock) { JoinInto(&known_, threads, clock); }

  // `threads` will acquire `clock` at their next fence of this scope or a wider one.
  void Observe(Threads threads, const Clock& clock, int scope) {
    observed_[scope].resize(size());
    JoinInto(&observed_[scope], threads, clock);
  }

  // A barrier among those of `threads` that are in the same warp, or block.
  void Synchronise(Threads threads, int width) {
    threads.ForEachGroup([&](int64_t thread) { return agents_[thread] / width; },
                         [&](Threads group) {
                           Clock all = Release(group);
                           for (int64_t thread : group) known_[thread] = all;
                           if (width == kBlockAgents) ShareFences(group);
                         });
  }

  // Each thread's asynchronous work of one plane, up to its time, is complete.
  void Complete(Threads threads, Plane plane, const Time* times) {
    own_[plane].resize(size());
    for (int64_t thread : threads) own_[plane][thread] = std::max(own_[plane][thread], *times++);
  }

  // A fence between proxies, or the like: what is known in one plane becomes known in another.
  void Copy(Threads threads, const PlanePairs& pairs) {
    Update(&known_, threads, [&](const Clock& clock) { return clock.Copied(pairs); });
    for (auto [from, to] : pairs) {
      if (!HasOwn(from)) continue;
      own_[to].resize(size());
      for (int64_t t : threads) own_[to][t] = std::max(own_[to][t], Own(t, from));
    }
  }

  void Fence(Threads threads, int scope, bool acquires, bool releases) {
    for (int level = 0; level <= scope && acquires; ++level) {
      const auto& observed = observed_[level];
      if (observed.empty()) continue;
      threads.ForEachGroup([&](int64_t thread) { return observed[thread].identity(); },
                           [&](Threads group) { Acquire(group, observed[group.ids[0]]); });
    }
    for (int level = 0; level <= scope && releases; ++level) {
      fenced_[level].resize(size());
      for (int64_t thread : threads) fenced_[level][thread] = {known_[thread], now_};
    }
  }

  // Strong accesses, one address for each thread. Those of one instruction to one address all see
  // each other, which keeps a counter that every block increments from costing a join for each.
  void Signal(Threads threads, const int64_t* addresses, Order order) {
    bool publishes = order.writes && (order.releases || !fenced_[kBlock].empty());
    if (flags_.empty() && !publishes) return;
    std::map<int64_t, std::vector<int64_t>> by_address;
    for (size_t i = 0; i < threads.count; ++i) {
      if (publishes || flags_.count(addresses[i]))
        by_address[addresses[i]].push_back(threads.ids[i]);
    }
    for (const auto& [address, ids] : by_address) {
      Flag& flag = flags_[address];
      if (!order.reads) flag.released = {};
      for (int scope = 0; scope <= order.scope; ++scope) {
        auto peers = [&](int64_t thread) { return Peers(thread, scope); };
        Threads{ids.data(), ids.size()}.ForEachGroup(peers, [&](Threads group) {
          Clock& clock = flag.released[scope][peers(group.ids[0])];
          if (order.writes) clock = clock.Join(Publish(&flag, group, order, scope));
          if (order.observes) order.acquires ? Acquire(group, clock) : Observe(group, clock, scope);
        });
      }
    }
  }

  // Whoever acquires what an earlier launch released learns `clock` instead.
  void InheritFlags(const Knowledge& earlier, const Clock& clock) {
    for (const auto& [address, flag] : earlier.flags_) {
      auto released = flag.released[kDevice].find(0);
      if (released != flag.released[kDevice].end() && released->second.identity() != nullptr) {
        flags_[address].released[kDevice][0] = clock;
      }
    }
  }

  // Whether some strong store may follow a release, which then has to be remembered for it.
  bool has_relaxed_stores = true;

  void ForgetFlags(int64_t first, int64_t end) {
    flags_.erase(flags_.lower_bound(first), flags_.lower_bound(end));
  }

 private:
  struct Snapshot {
    Clock known;
    Time time = 0;
  };
  struct Flag {
    // What was released at an address: for each scope, to each block, cluster or the one device.
    std::array<std::unordered_map<Agent, Clock>, kScopes> released;
    // And by each thread, whose later strong writes here release the same again.
    std::array<std::unordered_map<Agent, Clock>, kScopes> by_thread;
  };

  Clock Publish(Flag* flag, Threads threads, Order order, int scope) {
    auto& by_thread = flag->by_thread[scope];
    Clock clock = order.releases ? Release(threads) : ReleaseFenced(threads, scope);
    if (order.releases && has_relaxed_stores) {
      for (int64_t thread : threads) by_thread[agents_[thread]] = clock;
    } else if (!by_thread.empty()) {
      for (int64_t thread : threads) {
        auto earlier = by_thread.find(agents_[thread]);
        if (earlier != by_thread.end()) clock = clock.Join(earlier->second);
      }
    }
    return clock;
  }

  static Clock JoinOf(const std::vector<Clock>& clocks, Threads threads) {
    std::vector<Clock> distinct;
    for (int64_t thread : threads) {
      if (distinct.empty() || distinct.back().identity() != clocks[thread].identity()) {
        distinct.push_back(clocks[thread]);
      }
    }
    return JoinAll(std::move(distinct));
  }

  // A fence of the device's scope serves a flag that another thread of the block accesses, if the
  // block's barrier lies between them. The ISA does not promise this, but reductions rely on it.
  void ShareFences(Threads group) {
    if (!fenced_[kDevice].empty()) {
      Clock all = ReleaseFenced(group, kDevice);
      fenced_by_others_.resize(size());
      for (int64_t thread : group) fenced_by_others_[thread] = all;
    }
    if (auto& observed = observed_[kDevice]; !observed.empty()) {
      Clock all = JoinOf(observed, group);
      for (int64_t thread : group) observed[thread] = all;
    }
  }

  Agent Peers(int64_t thread, int scope) const {
    Agent block = agents_[thread] / kBlockAgents;
    return scope == kBlock ? block : scope == kCluster ? block / cluster_size_ : 0;
  }

  bool HasOwn(Plane plane) const { return planes_[plane].current || !own_[plane].empty(); }

  Time Own(int64_t thread, Plane plane) const {
    return planes_[plane].current ? now_ : own_[plane].empty() ? 0 : own_[plane][thread];
  }

  uint32_t OwnLanes(int64_t thread, Plane plane, Stamp stamp) const {
    Agent agent = agents_[thread], differing = agent ^ (Agent(stamp.warp) * kWarp);
    int width = planes_[plane].width;
    if (differing >= Agent(std::max(width, kWarp)) || Own(thread, plane) < stamp.time) return 0;
    return width == 1 ? 1u << agent % kWarp : ~0u;
  }

  bool WarpKnows(int64_t thread, const Clock& events) const {
    for (const Run& run : events.runs()) {
      for (Run rest = run;;) {
        uint64_t key = known_[thread].FirstBehind(rest);
        if (key == rest.end) break;
        Stamp stamp{uint32_t((key & (Key(1, 0) - 1)) / kWarp), ~0u, run.time};
        if (!KnowsInStep(thread, Plane(key >> 48), stamp)) return false;
        rest.first = std::min(rest.end, (key / kWarp + 1) * kWarp);
      }
    }
    return true;
  }

  void AppendOwn(std::vector<Run>* runs, int64_t thread, Plane plane, Time time) const {
    Agent width = planes_[plane].width;
    uint64_t first = Key(plane, agents_[thread] & -width);
    if (runs->empty() || runs->back().end <= first) Append(runs, {first, first + width, time});
  }

  template <typename State>
  Clock Gather(Threads threads, State state) const {
    std::vector<Run> runs;
    for (Plane plane = 0; plane < plane_count(); ++plane) {
      if (!planes_[plane].published || !HasOwn(plane)) continue;
      for (int64_t thread : threads) {
        AppendOwn(&runs, thread, plane, std::min(Own(thread, plane), state(thread).second));
      }
    }
    std::vector<Clock> clocks{Clock(std::move(runs))};
    for (int64_t thread : threads) {
      const Clock& known = *state(thread).first;
      auto recent = clocks.end() - std::min<size_t>(clocks.size(), 2);
      auto same = [&](const Clock& clock) { return clock.identity() == known.identity(); };
      if (std::none_of(recent, clocks.end(), same)) clocks.push_back(known);
    }
    return JoinAll(std::move(clocks));
  }

  // Threads that shared a clock go on sharing one.
  template <typename Change>
  static void Update(std::vector<Clock>* clocks, Threads threads, Change change) {
    std::unordered_map<const void*, std::pair<Clock, Clock>> changes;
    const std::pair<Clock, Clock>* last = nullptr;
    for (int64_t thread : threads) {
      Clock& clock = (*clocks)[thread];
      if (last == nullptr || last->first.identity() != clock.identity()) {
        auto [entry, added] = changes.try_emplace(clock.identity());
        if (added) entry->second = {clock, change(clock)};
        last = &entry->second;
      }
      clock = last->second;
    }
  }

  static void JoinInto(std::vector<Clock>* clocks, Threads threads, const Clock& other) {
    if (other.identity() == nullptr) return;
    Update(clocks, threads, [&](const Clock& clock) { return clock.Join(other); });
  }

  std::vector<PlaneSpec> planes_;
  Time now_ = 1;
  int cluster_size_ = 1;
  // By thread. A vector that is empty stands for zeros.
  std::vector<Agent> agents_;
  std::vector<Clock> known_;
  std::vector<std::vector<Time>> own_;  // for each plane
  std::array<std::vector<Snapshot>, kScopes> fenced_;
  std::vector<Clock> fenced_by_others_;
  std::array<std::vector<Clock>, kScopes> observed_;
  std::map<int64_t, Flag> flags_;  // by address
};

}  // namespace tirx_triton::check
