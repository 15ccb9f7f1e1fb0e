// Runs before Gradio's scripts. Its loading screen leaves a timer that asks for every frame for as long as the page
// is open, which takes a tenth of a core. The page shows none of Gradio's timers.
{
  const askForFrame = window.requestAnimationFrame.bind(window);
  window.requestAnimationFrame = (callback) => {
    const caller = new Error().stack?.split("\n").filter((line) => line.includes("://"))[1];
    return caller?.includes("/statustracker-") ? 0 : askForFrame(callback);
  };
}
