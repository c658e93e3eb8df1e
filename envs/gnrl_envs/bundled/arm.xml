<mujoco model="gnrl-arm">
  <option timestep="0.005" integrator="implicitfast">
    <flag contact="disable"/>
  </option>
  <default>
    <joint axis="0 1 0" damping="1" armature="0.03"/>
    <geom type="capsule" rgba="0.2 0.4 0.7 1"/>
    <motor ctrlrange="-1 1"/>
  </default>
  <worldbody>
    <light pos="0 -1 3"/>
    <geom name="pedestal" fromto="0 0 0.05 0 0 0.5" size="0.05" rgba="0.6 0.6 0.6 1"/>
    <site name="target" pos="0.4 0 0.6" size="0.03" rgba="0.2 0.7 0.3 0.5"/>
    <body name="turret" pos="0 0 0.5">
      <joint name="yaw" axis="0 0 1" range="-150 150"/>
      <geom name="turret" fromto="0 0 0 0 0 0.1" size="0.045" mass="0.5"/>
      <body name="upper_arm" pos="0 0 0.1">
        <joint name="shoulder" range="-110 70"/>
        <geom name="upper_arm" fromto="0 0 0 0.3 0 0" size="0.03" mass="0.35"/>
        <body name="forearm" pos="0.3 0 0">
          <joint name="elbow" range="0 150"/>
          <geom name="forearm" fromto="0 0 0 0.25 0 0" size="0.022" mass="0.2" rgba="0.9 0.5 0.2 1"/>
          <site name="tip" pos="0.25 0 0"/>
        </body>
      </body>
    </body>
  </worldbody>
  <actuator>
    <motor name="yaw" joint="yaw" gear="3"/>
    <motor name="shoulder" joint="shoulder" gear="4"/>
    <motor name="elbow" joint="elbow" gear="3"/>
  </actuator>
</mujoco>
