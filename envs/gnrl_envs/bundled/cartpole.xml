<mujoco model="gnrl-cartpole">
  <option timestep="0.005" integrator="implicitfast">
    <flag contact="disable"/>
  </option>
  <worldbody>
    <light pos="0 -1 3"/>
    <geom name="rail" type="capsule" fromto="-1.6 0.08 0.8 1.6 0.08 0.8" size="0.015" rgba="0.6 0.6 0.6 1"/>
    <body name="cart" pos="0 0 0.8">
      <joint name="slider" type="slide" axis="1 0 0" range="-1.5 1.5" damping="0.2"/>
      <geom name="cart" type="box" size="0.12 0.06 0.05" mass="0.8" rgba="0.2 0.4 0.7 1"/>
      <body name="pole">
        <!-- The pole is upright at an angle of 0. -->
        <joint name="hinge" axis="0 1 0" damping="0.001"/>
        <geom name="pole" type="capsule" fromto="0 0 0 0 0 0.7" size="0.025" mass="0.15" rgba="0.9 0.5 0.2 1"/>
        <site name="tip" pos="0 0 0.7"/>
      </body>
    </body>
  </worldbody>
  <actuator>
    <motor name="slider" joint="slider" gear="12" ctrlrange="-1 1"/>
  </actuator>
</mujoco>
