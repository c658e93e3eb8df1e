<mujoco model="arm">
  <compiler angle="radian"/>
  <option integrator="implicitfast"/>
  <default>
    <joint axis="0 1 0" damping="1" armature="0.02"/>
    <geom type="capsule" size="0.025" contype="0" conaffinity="0" rgba="0.3 0.5 0.8 1"/>
    <motor ctrlrange="-1 1"/>
  </default>
  <worldbody>
    <light pos="0 -1 2" dir="0 0.5 -1"/>
    <geom name="floor" type="plane" size="1 1 0.1" rgba="0.8 0.8 0.8 1"/>
    <body name="turret">
      <joint name="pan" axis="0 0 1" range="-2.5 2.5"/>
      <geom fromto="0 0 0.04 0 0 0.2" size="0.04"/>
      <body name="upper_arm" pos="0 0 0.2">
        <joint name="shoulder" range="-1.2 1.4"/>
        <geom fromto="0 0 0 0 0 0.3"/>
        <body name="forearm" pos="0 0 0.3">
          <joint name="elbow" range="0.1 2.5"/>
          <geom fromto="0 0 0 0 0 0.25" size="0.02"/>
          <site name="tip" pos="0 0 0.27" size="0.015"/>
        </body>
      </body>
    </body>
  </worldbody>
  <actuator>
    <motor name="pan" joint="pan" gear="3"/>
    <motor name="shoulder" joint="shoulder" gear="5"/>
    <motor name="elbow" joint="elbow" gear="3"/>
  </actuator>
  <keyframe>
    <key name="home" qpos="0 0 1.3"/>
  </keyframe>
</mujoco>
