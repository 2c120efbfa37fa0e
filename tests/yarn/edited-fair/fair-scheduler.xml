<?xml version="1.0"?>
<allocations>
  <queueMaxAppsDefault>5</queueMaxAppsDefault>
  <queue name="a">
    <weight>0.5</weight>
    <minResources>memory-mb=40960, vcores=0</minResources>
  </queue>
  <queue name="b">
    <weight>4</weight>
    <maxResources>25% memory, 100% cpu</maxResources>
  </queue>
  <queue name="team" type="parent">
    <queue name="c">
      <weight>3</weight>
      <maxRunningApps>1</maxRunningApps>
    </queue>
    <queue name="d"/>
  </queue>
</allocations>
