// Fetches the page with the pass that this browser keeps. It holds the parser up, so the page loads as if it had come at once.
{
  const given = document.currentScript?.dataset.pass;
  if (given) localStorage.setItem("pass", given);
  if (location.pathname === "/enter") history.replaceState(null, "", "/");
  const request = new XMLHttpRequest();
  request.open("GET", location.href, false);
  request.setRequestHeader("hestia-pass", localStorage.getItem("pass") ?? "none");
  request.send();
  document.write(request.responseText);
}
