package io.schedpolicy.yarn;

import java.util.ArrayList;
import java.util.Collection;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
import org.apache.hadoop.yarn.api.records.ApplicationId;
import org.apache.hadoop.yarn.api.records.ApplicationTimeoutType;
import org.apache.hadoop.yarn.api.records.ExecutionType;
import org.apache.hadoop.yarn.api.records.Resource;
import org.apache.hadoop.yarn.api.records.ResourceRequest;
import org.apache.hadoop.yarn.server.resourcemanager.rmapp.RMApp;
import org.apache.hadoop.yarn.server.resourcemanager.rmcontainer.RMContainer;
import org.apache.hadoop.yarn.server.resourcemanager.rmcontainer.RMContainerState;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.capacity.AbstractLeafQueue;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.capacity.AbstractParentQueue;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.capacity.CSQueue;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.capacity.CapacityScheduler;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.capacity.CapacitySchedulerConfiguration;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.common.PendingAsk;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.common.fica.FiCaSchedulerApp;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.common.fica.FiCaSchedulerNode;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.placement.AppPlacementAllocator;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.policy.FairOrderingPolicy;
import org.apache.hadoop.yarn.server.scheduler.SchedulerRequestKey;
import org.apache.hadoop.yarn.util.resource.DominantResourceCalculator;
import org.apache.hadoop.yarn.util.resource.Resources;
import schedpolicy.v1.PolicyOuterClass;
import schedpolicy.v1.PolicyOuterClass.Application;
import schedpolicy.v1.PolicyOuterClass.ApplicationOrder;
import schedpolicy.v1.PolicyOuterClass.Blacklist;
import schedpolicy.v1.PolicyOuterClass.Calculator;
import schedpolicy.v1.PolicyOuterClass.Candidate;
import schedpolicy.v1.PolicyOuterClass.ClusterSnapshot;
import schedpolicy.v1.PolicyOuterClass.Locality;
import schedpolicy.v1.PolicyOuterClass.Node;
import schedpolicy.v1.PolicyOuterClass.PlanRequest;
import schedpolicy.v1.PolicyOuterClass.Queue;
import schedpolicy.v1.PolicyOuterClass.Reservation;

/**
 * The default partition as a request, and the way back from the answer's names to YARN's objects.
 */
final class Snapshot {
  private static final String PARTITION = PolicyScheduler.PARTITION;

  /** A queue's weight is its capacity in millionths. */
  private static final float WHOLE = 1e6f;

  /** What the containers of one application have in common. */
  private record Traits(boolean isPreemptible, boolean isOpenEnded, int timesEvicted) {}

  private final PolicyScheduler scheduler;
  private final Settings settings;
  private final Preemptions preemptions;
  private final UserLimits userLimits;
  private final Resource capacity;
  private final PlanRequest.Builder request = PlanRequest.newBuilder();
  private final ClusterSnapshot.Builder cluster = request.getClusterBuilder();
  private final Map<String, FiCaSchedulerNode> nodes = new HashMap<>();

  /** Asks and blacklists name hosts, and a host may run several NodeManagers. */
  private final Map<String, List<String>> nodesByHost = new HashMap<>();

  private final Set<String> racks = new HashSet<>();
  private final Map<String, Ask> asks = new HashMap<>();
  private final Map<String, RMContainer> containers = new HashMap<>();
  private final Set<ApplicationId> applications = new HashSet<>();

  /** The applications whose containers are listed one by one, and not as sums. */
  private final Map<ApplicationId, Traits> listed = new HashMap<>();

  private final List<RMContainer> stockReservations = new ArrayList<>();
  private final Set<String> leftToStock = new HashSet<>();
  private boolean hasWorkForStock;

  /** Needs the scheduler's read lock. */
  Snapshot(
      PolicyScheduler scheduler, Settings settings, Preemptions preemptions, boolean hasMoves) {
    this.scheduler = scheduler;
    this.settings = settings;
    this.preemptions = preemptions;
    userLimits = new UserLimits(scheduler);
    capacity = scheduler.partitionCapacity();
    scheduler.getNodeTracker().getAllNodes().forEach(this::indexNode);
    addChildren(scheduler.getRootQueue(), isProtected(scheduler.getRootQueue(), false));
    if (hasCandidates() || hasMoves) {
      nodes.forEach(this::addNode);
    }
  }

  private void indexNode(FiCaSchedulerNode node) {
    if (!node.getPartition().equals(PARTITION)) {
      leftToStock.add("nodes with labels");
      return;
    }
    String name = node.getNodeID().toString();
    nodes.put(name, node);
    racks.add(node.getRackName());
    nodesByHost.computeIfAbsent(node.getNodeName(), host -> new ArrayList<>()).add(name);
    RMContainer reserved = node.getReservedContainer();
    if (reserved != null) {
      hasWorkForStock = true;
      FiCaSchedulerApp application =
          scheduler.getApplicationAttempt(reserved.getApplicationAttemptId());
      if (application != null
          && isPlanned(application.getAppPlacementAllocator(reserved.getReservedSchedulerKey()))) {
        stockReservations.add(reserved);
      }
    }
  }

  private void addNode(String name, FiCaSchedulerNode node) {
    Resource unlisted = Resources.clone(node.getAllocatedResource());
    if (!listed.isEmpty()) {
      for (RMContainer container : node.getCopiedListOfRunningContainers()) {
        if (addContainer(container, name)) {
          Resources.subtractFrom(unlisted, container.getAllocatedResource());
        }
      }
    }
    cluster.addNodes(
        Node.newBuilder()
            .setName(name)
            .setRack(node.getRackName())
            .setCapacity(Amounts.of(node.getTotalResource()))
            .setAllocated(Amounts.of(unlisted))
            .build());
    if (!isOpen(node, scheduler)) {
      cluster.addExcluded(name);
    }
  }

  static boolean isOpen(FiCaSchedulerNode node, CapacityScheduler scheduler) {
    return node.getReservedContainer() == null
        && !CapacityScheduler.shouldSkipNodeSchedule(node, scheduler, false);
  }

  private boolean addContainer(RMContainer container, String node) {
    ApplicationId application = container.getApplicationAttemptId().getApplicationId();
    Traits traits = listed.get(application);
    if (traits == null || container.getExecutionType() != ExecutionType.GUARANTEED) {
      return false;
    }
    String id = container.getContainerId().toString();
    containers.put(id, container);
    boolean isWarned = preemptions.warned().contains(container.getContainerId());
    int timesEvicted =
        container.isAMContainer()
            ? preemptions.counts().ofMaster(application)
            : traits.timesEvicted();
    cluster.addContainers(
        PolicyOuterClass.Container.newBuilder()
            .setRequest(
                Candidate.newBuilder()
                    .setId(id)
                    .setApplication(application.toString())
                    .setResources(Amounts.of(container.getAllocatedResource()))
                    .setPriorityRank(container.getAllocatedPriority().getPriority())
                    .setTimesEvicted(timesEvicted)
                    .setApplicationMaster(container.isAMContainer()))
            .setNode(node)
            .setStartedAt(Amounts.time(container.getCreationTime()))
            .setTerminating(isWarned)
            .setNonPreemptible(!traits.isPreemptible())
            .setOpenEnded(traits.isOpenEnded() && !isWarned)
            .build());
    return true;
  }

  /** The queue's own flag is always set without the stock monitor, so read the configuration. */
  private boolean isProtected(CSQueue queue, boolean inherited) {
    return settings.preempts()
        && scheduler
            .getConfiguration()
            .getPreemptionDisabled(queue.getQueuePathObject(), inherited);
  }

  private void addChildren(CSQueue parent, boolean isParentProtected) {
    boolean byPriority =
        parent instanceof AbstractParentQueue ordered
            && CapacitySchedulerConfiguration.QUEUE_PRIORITY_UTILIZATION_ORDERING_POLICY.equals(
                ordered.getQueueOrderingPolicy().getConfigName());
    for (CSQueue child : parent.getChildQueues()) {
      Queue.Builder queue =
          Queue.newBuilder()
              .setName(child.getQueuePath())
              .setParent(parent.getParent() == null ? "" : parent.getQueuePath())
              .setWeight(Math.round(child.getAbsoluteCapacity() * WHOLE))
              .setPriority(byPriority ? child.getPriority().getPriority() : 0)
              .setGuaranteed(Amounts.of(child.getEffectiveCapacity(PARTITION)))
              .setMaximum(Amounts.caps(child.getEffectiveMaxCapacity(PARTITION), capacity));
      if (child instanceof AbstractLeafQueue leaf) {
        fillLeaf(queue, leaf, isProtected(child, isParentProtected));
      } else {
        addChildren(child, isProtected(child, isParentProtected));
      }
      cluster.addQueues(queue.build());
    }
  }

  /** Hadoop applies master limits when it activates applications, and lists only those it has. */
  private void fillLeaf(Queue.Builder queue, AbstractLeafQueue leaf, boolean isProtected) {
    boolean isFair = leaf.getOrderingPolicy() instanceof FairOrderingPolicy;
    Resource others = Resources.clone(leaf.getQueueResourceUsage().getUsed(PARTITION));
    List<Ask> leafAsks = new ArrayList<>();
    for (FiCaSchedulerApp attempt : leaf.getApplications()) {
      RMApp submitted = scheduler.getRMContext().getRMApps().get(attempt.getApplicationId());
      if (submitted == null
          || attempt.isStopped()
          || !applications.add(attempt.getApplicationId())) {
        continue;
      }
      Resource used = attempt.getAppAttemptResourceUsage().getUsed(PARTITION);
      Resources.subtractFrom(others, used);
      Application.Builder application =
          Application.newBuilder()
              .setId(attempt.getApplicationId().toString())
              .setQueue(leaf.getQueuePath())
              .setUser(attempt.getUser())
              .setPriority(isFair ? 0 : attempt.getPriority().getPriority())
              .setSubmittedAt(Amounts.time(submitted.getSubmitTime()))
              .setPreferLocality(settings.preferLocality());
      int firstCandidate = request.getCandidatesCount();
      List<Ask> added = addAsks(attempt);
      int timesEvicted = countEvictions(submitted, firstCandidate);
      Traits traits = new Traits(!isProtected, isOpenEnded(submitted), timesEvicted);
      if (settings.preempts() || traits.isOpenEnded()) {
        listed.put(attempt.getApplicationId(), traits);
      } else {
        application.setAllocated(Amounts.of(used));
      }
      List<String> blacklist = added.isEmpty() ? List.of() : blacklist(attempt);
      if (!blacklist.isEmpty()) {
        application.setBlacklist(Blacklist.newBuilder().addAllCurrent(blacklist));
      }
      leafAsks.addAll(added);
      cluster.addApplications(application.build());
    }
    queue
        .setApplicationOrder(
            isFair
                ? ApplicationOrder.APPLICATION_ORDER_FAIR
                : ApplicationOrder.APPLICATION_ORDER_FIFO)
        .setOtherAllocated(Amounts.of(others))
        .addAllUserLimits(userLimits.of(leaf, leafAsks));
    // Every leaf reads these from the same two properties.
    request
        .getPolicyBuilder()
        .setNodeLocalityDelay(Localities.nodeDelay(leaf))
        .setRackLocalityDelay(Localities.rackDelay(leaf));
  }

  private boolean isOpenEnded(RMApp application) {
    return settings.isOpenEnded(application.getApplicationType())
        && !application.getApplicationTimeouts().containsKey(ApplicationTimeoutType.LIFETIME);
  }

  /**
   * Sets the counts of an application's candidates, which are those from {@code first} on. Returns
   * that of its containers other than the master.
   */
  private int countEvictions(RMApp application, int first) {
    long asksFor = 0;
    for (int index = first; index < request.getCandidatesCount(); index++) {
      asksFor += request.getCandidates(index).getCount();
    }
    int ofEachOther = preemptions.counts().ofEachOther(application, asksFor);
    int ofMaster = preemptions.counts().ofMaster(application.getApplicationId());
    for (int index = first; index < request.getCandidatesCount(); index++) {
      Candidate candidate = request.getCandidates(index);
      int times = candidate.getApplicationMaster() ? ofMaster : ofEachOther;
      if (times > 0) {
        request.setCandidates(index, candidate.toBuilder().setTimesEvicted(times));
      }
    }
    return ofEachOther;
  }

  /** A master obeys the system's list, and every other container its application's. */
  private List<String> blacklist(FiCaSchedulerApp attempt) {
    if (!attempt.isWaitingForAMContainer()) {
      return known(attempt.getBlacklistedNodes());
    }
    // The system lists where earlier masters failed, and can only be asked host by host.
    return attempt.getApplicationAttemptId().getAttemptId() == 1
        ? List.of()
        : known(nodesByHost.keySet().stream().filter(attempt::isPlaceBlacklisted).toList());
  }

  /** Unknown places are dropped, so that no application can have the whole request refused. */
  private List<String> known(Collection<String> places) {
    return places.stream()
        .map(place -> racks.contains(place) ? List.of(place) : nodesByHost.get(place))
        .filter(Objects::nonNull)
        .flatMap(List::stream)
        .toList();
  }

  private static boolean isPlanned(AppPlacementAllocator<?> allocator) {
    return allocator instanceof PlannedAsk<?> ask && ask.isPlanned();
  }

  private List<Ask> addAsks(FiCaSchedulerApp attempt) {
    List<Ask> added = new ArrayList<>();
    for (SchedulerRequestKey key : attempt.getSchedulerKeys()) {
      AppPlacementAllocator<?> allocator = attempt.getAppPlacementAllocator(key);
      PendingAsk pending = allocator == null ? null : allocator.getPendingAsk(ResourceRequest.ANY);
      if (pending == null || pending.getCount() <= 0) {
        continue;
      }
      if (isPlanned(allocator)) {
        Ask ask = new Ask(attempt, key, Resources.clone(pending.getPerAllocationResource()));
        // The service limits the containers asked for, and more than this could never be granted.
        long room = capacity.getMemorySize() / Math.max(1, ask.size().getMemorySize());
        addCandidates(ask, (int) Math.min(pending.getCount(), Math.max(1, room)), allocator);
        added.add(ask);
      } else if (PARTITION.equals(allocator.getPrimaryRequestedNodePartition())) {
        hasWorkForStock = true;
        leftToStock.add(
            key.getContainerToUpdate() != null
                ? "changes to running containers"
                : "placement constraints and other requests of " + allocator.getClass().getName());
      }
    }
    return added;
  }

  private void addCandidates(Ask ask, int count, AppPlacementAllocator<?> allocator) {
    boolean strict = !allocator.canDelayTo(ResourceRequest.ANY);
    List<Localities.Part> parts =
        Localities.split(count, strict, allocator.getResourceRequests().values());
    for (int index = 0; index < parts.size(); index++) {
      Locality places = parts.get(index).locality();
      Candidate.Builder candidate =
          Candidate.newBuilder()
              .setId(ask.id() + "/" + index)
              .setApplication(ask.application().getApplicationId().toString())
              .setResources(Amounts.of(ask.size()))
              .setCount(parts.get(index).count())
              .setPriorityRank(ask.key().getPriority().getPriority())
              .setApplicationMaster(ask.application().isWaitingForAMContainer());
      if (!places.equals(Locality.getDefaultInstance())) {
        candidate.setLocality(
            Locality.newBuilder()
                .addAllNodes(known(places.getNodesList()))
                .addAllRacks(known(places.getRacksList()))
                .setStrict(strict)
                .setMissedOffers(ask.missedOffers()));
      }
      asks.put(candidate.getId(), ask);
      request.addCandidates(candidate.build());
    }
  }

  PlanRequest request(List<Reservation> reservations) {
    boolean isDominant = scheduler.getResourceCalculator() instanceof DominantResourceCalculator;
    request
        .setCalculator(isDominant ? Calculator.CALCULATOR_DOMINANT : Calculator.CALCULATOR_DEFAULT)
        .setPlacement(settings.placement())
        .setHoldTheLine(true)
        .addAllReservations(reservations);
    cluster.setNow(Amounts.time(System.currentTimeMillis()));
    if (settings.preempts()) {
      request
          .getPreemptionBuilder()
          .addAllGrounds(settings.grounds())
          .getMinRuntimeBuilder()
          .setSeconds(settings.minRuntime().getSeconds())
          .setNanos(settings.minRuntime().getNano());
    }
    return request.build();
  }

  /**
   * Plan reserves for its own asks, so frees the nodes that stock allocation had reserved for them.
   */
  boolean dropStockReservations() {
    for (RMContainer reserved : stockReservations) {
      scheduler.withWriteLock(
          () -> {
            if (reserved.getState() == RMContainerState.RESERVED) {
              scheduler.killReservedContainer(reserved);
            }
          });
    }
    return !stockReservations.isEmpty();
  }

  boolean hasCandidates() {
    return !asks.isEmpty();
  }

  /** Whether the partition has requests or reservations that only stock allocation can serve. */
  boolean hasWorkForStock() {
    return hasWorkForStock;
  }

  Set<String> leftToStock() {
    return leftToStock;
  }

  Ask ask(String candidateId) {
    return asks.get(candidateId);
  }

  FiCaSchedulerNode node(String name) {
    return nodes.get(name);
  }

  RMContainer container(String id) {
    return containers.get(id);
  }
}
